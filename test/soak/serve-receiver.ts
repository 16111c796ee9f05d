// The hostile tenant's receiver, apart from the process whose latency is measured.
import { startReceiver } from './receiver.js';

const receiver = await startReceiver();
const { origin, certificateFile } = receiver;
process.once('SIGTERM', () => void receiver.stop().then(() => process.exit()));
console.log(JSON.stringify({ origin, certificateFile }));
// `startProcess` waits for a line with a plain URL.
console.log('http://127.0.0.1/');
