import { z } from 'zod';

/** The modern era's results must have these too. */
export const CACHE_HINTS = z.object({
  ttlMs: z.int().min(0),
  cacheScope: z.enum(['public', 'private']),
});

const file = z.strictObject({
  uri: z.string(),
  digest: z.string().regex(/^sha256:[\da-f]{64}$/),
  size: z.int().min(0),
});

const skill = z.object({
  uri: z.string().endsWith('/SKILL.md'),
  frontmatter: z.object({ name: z.string(), description: z.string() }),
  resources: z.array(file).min(1),
});

/** The results of the skills extension, for which the official client has no types. */
export const SKILL_RESULTS: Record<string, z.ZodType> = {
  'skills/list': z.object({ skills: z.array(skill) }),
  'skills/get': z.object({ skill }),
  'resources/directory/read': z.object({
    resources: z.array(z.object({ uri: z.string(), name: z.string(), mimeType: z.string() })),
  }),
};
