import {
  createCipheriv,
  createDecipheriv,
  createHmac,
  hash,
  hkdfSync,
  randomBytes,
} from 'node:crypto';

const FORMAT = 'v1.';
const CIPHER = 'aes-256-gcm';
const NONCE_BYTES = 12;
const TAG_BYTES = 16;

/**
 * Encrypts and authenticates what a client carries for us: `v1.`, then nonce, ciphertext and tag
 * in Base64url. The first secret seals and every secret opens.
 */
export class Seal {
  readonly #keys: readonly [Buffer, ...Buffer[]];

  constructor(secrets: readonly [string, ...string[]], server: string, purpose: string) {
    const derive = (secret: string): Buffer =>
      Buffer.from(hkdfSync('sha256', secret, server, `nest-mcp-server ${purpose}`, 32));
    const [first, ...others] = secrets;
    this.#keys = [derive(first), ...others.map(derive)];
  }

  /** `boundTo` is not stored: `open` must be given the same. */
  seal(text: string, boundTo = ''): string {
    const nonce = randomBytes(NONCE_BYTES);
    const cipher = createCipheriv(CIPHER, this.#keys[0], nonce).setAAD(Buffer.from(boundTo));
    const parts = [nonce, cipher.update(text), cipher.final(), cipher.getAuthTag()];
    return FORMAT + Buffer.concat(parts).toString('base64url');
  }

  /** An id that only a holder of the secret can derive from `text`. */
  sign(text: string): string {
    return createHmac('sha256', this.#keys[0]).update(text).digest('base64url').slice(0, 22);
  }

  open(sealed: string, boundTo = ''): string | undefined {
    const bytes = Buffer.from(sealed.slice(FORMAT.length), 'base64url');
    // Node's decoder skips what it doesn't know, which would give one value many spellings.
    if (FORMAT + bytes.toString('base64url') !== sealed) return undefined;
    if (bytes.length < NONCE_BYTES + TAG_BYTES) return undefined;
    for (const key of this.#keys) {
      const decipher = createDecipheriv(CIPHER, key, bytes.subarray(0, NONCE_BYTES));
      decipher.setAAD(Buffer.from(boundTo)).setAuthTag(bytes.subarray(-TAG_BYTES));
      const text = decipher.update(bytes.subarray(NONCE_BYTES, -TAG_BYTES));
      try {
        decipher.final();
        return text.toString();
      } catch {
        // It was sealed under another key, or altered.
      }
    }
    return undefined;
  }
}

/** 132 bits of SHA-256, safe in a key or a header. */
export function digest(text: string): string {
  return hash('sha256', text, 'base64url').slice(0, 22);
}

/** An id that can't be guessed, safe in a key or a header. */
export function randomId(): string {
  return randomBytes(16).toString('base64url');
}
