import { randomBytes } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import type { IncomingHttpHeaders, ServerResponse } from 'node:http';
import { text } from 'node:stream/consumers';
import { Webhook } from 'standardwebhooks';
import { startHttps } from '../../support/https.js';

export type Receiver = Awaited<ReturnType<typeof startReceiver>>;

export interface Post {
  path: string;
  method: string;
  headers: IncomingHttpHeaders;
  raw: string;
  body: any;
}

/** Answers a post with a status, or by itself. Giving nothing leaves the usual answer. */
type Behaviour = (post: Post, response: ServerResponse) => number | 'answered' | undefined;

export const newSecret = (bytes = 32) => `whsec_${randomBytes(bytes).toString('base64')}`;

export function isSignedWith(secret: string, { raw, headers }: Post) {
  try {
    new Webhook(secret).verify(raw, headers as Record<string, string>);
    return true;
  } catch {
    return false;
  }
}

/**
 * A real HTTPS endpoint on loopback. It takes only what `standardwebhooks` verifies under `secret`,
 * and echoes challenges.
 */
export async function startReceiver(options = {}) {
  const secret = newSecret();
  const posts: Post[] = [];
  const behaviours = new Map<string, Behaviour>();
  const arrivals = new EventEmitter().setMaxListeners(0);
  const site = await startHttps(async (request, response) => {
    const raw = await text(request).catch(() => '');
    if (!raw) return;
    const { url: path, method, headers } = request;
    const post = { path, method, headers, raw, body: JSON.parse(raw) };
    const status = isSignedWith(secret, post)
      ? (behaviours.get(path)?.(post, response) ?? 200)
      : 401;
    if (status !== 'answered') {
      response.writeHead(status).end(JSON.stringify({ challenge: post.body.challenge }));
    }
    if (status !== 401) posts.push(post);
    arrivals.emit('post');
  }, options);

  const at = (path: string) => posts.filter((post) => post.path === path);
  const delivered = (path: string) => at(path).filter(({ body }) => body.type !== 'verification');
  return {
    ...site,
    secret,
    url: (path: string) => site.origin + path,
    behave: (path: string, behaviour: Behaviour) => void behaviours.set(path, behaviour),
    /** Leaves the posts to these paths unanswered, until `release`. */
    hold(paths: string[]) {
      const open = new Set<ServerResponse>();
      const held = {
        /** The most that were open at once. A post that its sender has given up is not open. */
        most: 0,
        async until(count: number) {
          while (open.size < count) await once(arrivals, 'post');
        },
        release() {
          for (const path of paths) behaviours.delete(path);
          for (const response of open) response.end();
        },
      };
      for (const path of paths) {
        behaviours.set(path, (_post, response) => {
          open.add(response.on('close', () => open.delete(response)));
          held.most = Math.max(held.most, open.size);
          return 'answered';
        });
      }
      return held;
    },
    /** All that was posted to a path, and all of it but challenges. */
    at,
    delivered,
    /** Waits until a path has had `count` posts other than challenges, and gives them. */
    async until(path: string, count: number) {
      while (delivered(path).length < count) await once(arrivals, 'post');
      return delivered(path);
    },
  };
}
