// Each spec file loads Nest anew, so these suites share one. Pick one with `-t '^callbacks'`.
import './server.suite.js';
import './delivery.suite.js';
import './callbacks.suite.js';
import './chatgpt.suite.js';
import './revocation.suite.js';
import './crowding.suite.js';
