// One page in headless Chromium, and what the tests do with it.

import assert from "node:assert/strict";
import { setTimeout as pause } from "node:timers/promises";
import { chromium } from "playwright-core";

const PATIENCE_MILLIS = 60_000;

/** Uncaught errors, breaches of the security policy, and requests to other hosts. @type {string[]} */
export const faults = [];

/** @type {import("playwright-core").Browser | undefined} */
let browser;
/** @type {import("playwright-core").Page} */
export let page;

export async function openBrowser() {
  browser = await chromium.launch({
    executablePath: process.env.CHROMIUM,
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-sync",
    ],
  });
  page = await browser.newPage({ viewport: { width: 1440, height: 860 }, colorScheme: "light" });
  page.setDefaultTimeout(PATIENCE_MILLIS);
  page.on("pageerror", (error) => faults.push(String(error)));
  page.on(
    "console",
    (message) => /Security Policy|Trusted/.test(message.text()) && faults.push(message.text()),
  );
  page.on(
    "request",
    (request) => new URL(request.url()).hostname !== "127.0.0.1" && faults.push(request.url()),
  );
}

export const closeBrowser = async () => browser?.close();

/** Waits for an element with this text. @type {(selector: string, hasText: string | RegExp) => Promise<void>} */
export const shows = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();

/** @type {(selector: string, hasText: string | RegExp) => Promise<void>} */
export const click = (selector, hasText) => page.locator(selector, { hasText }).first().click();

/** @param {string} name */
export async function screenshot(name) {
  if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png` });
}

/**
 * @param {string} what
 * @param {() => boolean | Promise<boolean>} holds
 */
export async function eventually(what, holds) {
  const deadline = Date.now() + PATIENCE_MILLIS;
  while (!(await holds())) {
    assert.ok(Date.now() < deadline, `gave up waiting for ${what}`);
    await pause(100);
  }
}
