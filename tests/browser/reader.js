// Starts the system's browsers, and uses a report in them as a person would.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import puppeteer from "puppeteer-core";

const which = (program) => execFileSync("sh", ["-c", `command -v ${program}`], { encoding: "utf8" }).trim();

/** Each browser has one of the two themes, so that every test runs in both. */
export const BROWSERS = {
  Chromium: {
    isDark: false,
    // Chromium's sandbox refuses to start as root.
    launch: () =>
      puppeteer.launch({ executablePath: which("chromium"), args: process.getuid() === 0 ? ["--no-sandbox"] : [] }),
  },
  Firefox: {
    isDark: true,
    launch: () =>
      puppeteer.launch({
        browser: "firefox",
        executablePath: which("firefox-esr"),
        extraPrefsFirefox: { "layout.css.prefers-color-scheme.content-override": 0 },
      }),
  },
};

export const WINDOW = { width: 1100, height: 760 };

export class Reader {
  static async start(browser) {
    return new Reader(await browser.newPage());
  }

  constructor(page) {
    this.page = page;
    this.complaints = [];
    page.on("pageerror", (error) => this.complaints.push(error.message));
    page.on("console", (message) => message.type() === "error" && this.complaints.push(message.text()));
    page.on("request", (request) => {
      // Firefox takes the icons of its own controls from data URLs, which fetch nothing.
      const url = request.url();
      if (url !== this.url && !url.startsWith("data:")) this.complaints.push(`fetched ${url}`);
    });
  }

  /** Opens NAME.html in the current folder. */
  async open(name) {
    this.url = pathToFileURL(`${name}.html`).href;
    await this.page.goto(this.url);
    await this.settle();
  }

  /** Fails if the page has had an error, or has fetched anything, since the last call. */
  assertQuiet() {
    assert.deepEqual(this.complaints.splice(0), []);
  }

  /** Waits for a change to be drawn. An opened finding takes a frame each to toggle, to scroll and to paint. */
  settle() {
    return this.page.evaluate(async () => {
      for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
    });
  }

  /** The text and the place in the window of everything visible that a selector matches. */
  all(selector) {
    return this.page.$$eval(selector, (elements) =>
      elements
        .filter((it) => it.checkVisibility())
        // biome-ignore lint/performance/useDomNodeTextContent: the tests are about the text that is rendered
        .map((it) => ({ text: it.innerText, ...it.getBoundingClientRect().toJSON() })),
    );
  }

  async texts(selector) {
    return (await this.all(selector)).map((it) => it.text);
  }

  async text(selector) {
    return (await this.texts(selector)).join("\n");
  }

  /** Scrolls to the first match of a selector that has some text, and clicks it with the mouse. */
  async click(selector, text, times = 1) {
    const find = (elements, text) => {
      const found = elements.find((it) => it.checkVisibility() && it.textContent.includes(text));
      found.scrollIntoView({ block: "nearest" });
      return found.getBoundingClientRect().toJSON();
    };
    const { x, y } = await this.page.$$eval(selector, find, text);
    for (let count = 0; count < times; count++) await this.page.mouse.click(x + 6, y + 6);
    await this.settle();
  }

  async press(...keys) {
    for (const key of keys) await this.page.keyboard.press(key);
    await this.settle();
  }

  async resize(size) {
    await this.page.setViewport(size);
    await this.settle();
  }

  /** Presses Page Down, and gives how far the page has moved once it is at rest. */
  async pageDown() {
    await this.page.evaluate(() => {
      const start = scrollY;
      window.moved = new Promise((resolve) => addEventListener("scrollend", () => resolve(scrollY - start)));
    });
    await this.press("PageDown");
    return this.page.evaluate(() => window.moved);
  }

  /** Pastes a query over whatever is in the search field. */
  async search(query) {
    const paste = (field, query) => {
      field.focus();
      field.select();
      document.execCommand("insertText", false, query);
    };
    await this.page.$eval("input", paste, query);
    await this.settle();
  }

  /**
   * The rectangle in the window around the canvas's pixels of one of the theme's colours, or null if it has none. It
   * `hasGap` if some line of pixels in it lacks the colour.
   */
  painted(colour) {
    return this.page.$eval(
      "canvas",
      (canvas, colour) => {
        const hex = getComputedStyle(canvas).getPropertyValue(`--${colour}`);
        const wanted = Number.parseInt(`ff${hex.slice(5)}${hex.slice(3, 5)}${hex.slice(1, 3)}`, 16);
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        const origin = canvas.getBoundingClientRect();
        let box = null;
        new Uint32Array(data.buffer).forEach((pixel, index) => {
          if (pixel !== wanted) return;
          const [x, y] = [origin.x + (index % canvas.width), origin.y + Math.floor(index / canvas.width)];
          box ??= { left: x, right: x, top: y, bottom: y, hasGap: false };
          box.hasGap ||= y - box.bottom > 1.5;
          [box.left, box.right, box.bottom] = [Math.min(box.left, x), Math.max(box.right, x), y];
        });
        return box;
      },
      colour,
    );
  }
}
