// Each spec file loads Nest anew, so these suites share one. Pick one with `-t '^errors'`.
import './wire/methods.suite.js';
import './wire/capabilities.suite.js';
import './wire/eras.suite.js';
import './wire/older-versions.suite.js';
import './wire/errors.suite.js';
import './wire/templates.suite.js';
import './wire/http.suite.js';
import './wire/origins.suite.js';
