// Prints how long a new process takes to load Nest and class-validator, and then the library.
import { createRequire } from 'node:module';

const format = process.argv[2];
const load = format === 'ESM' ? (name) => import(name) : createRequire(import.meta.url);

async function time(...names) {
  const began = performance.now();
  for (const name of names) await load(name);
  return performance.now() - began;
}

const theirs = await time('reflect-metadata', '@nestjs/common', '@nestjs/core', 'class-validator');
const ours = await time(format === 'ESM' ? '../dist/esm/index.js' : '../dist/cjs/index.js');
console.log(JSON.stringify({ theirs, ours }));
