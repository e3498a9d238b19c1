// Usage: node visit.js PAGE [SCREENSHOT]
//
// Uses a report in headless Chromium as a person would, and prints what was seen as JSON.

import { execFileSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const [file, screenshot] = process.argv.slice(2);
const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath });
const page = await browser.newPage({ viewport: { width: 1100, height: 760 } });
const seen = { errors: [], requests: [] };
page.on("pageerror", (error) => seen.errors.push(error.message));
page.on("console", (message) => message.type() === "error" && seen.errors.push(message.text()));
page.on("request", (request) => request.isNavigationRequest() || seen.requests.push(request.url()));
await page.goto(pathToFileURL(file).href);

/** How many pixels of each colour the first timeline has, once it has been drawn. */
const colours = () =>
  page.evaluate(async () => {
    for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
    const canvas = document.querySelector("canvas");
    const pixels = new Uint32Array(canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer);
    const count = (hex) => {
      const wanted = Number.parseInt(`ff${hex.slice(5)}${hex.slice(3, 5)}${hex.slice(1, 3)}`, 16);
      return pixels.filter((pixel) => pixel === wanted).length;
    };
    return Object.fromEntries(Object.entries(COLOURS).map(([name, hex]) => [name, count(hex)]));
  });

seen.colours = await colours();
seen.label = await page.locator("canvas").first().getAttribute("aria-label");
const box = await page.locator("canvas").first().boundingBox();
await page.mouse.move(box.x + box.width / 2, box.y + 46);
seen.pointedAt = await page.locator(".status").first().textContent();
await page.getByText("Zoom in").first().click();
seen.zoomed = await colours();
await page.getByText("Whole run").first().click();

if (await page.locator(".finding").count()) {
  seen.stackBeforeClick = await page.locator(".stack").first().isVisible();
  await page.locator(".finding summary").first().click();
  seen.stack = await page.locator(".stack").first().innerText();
}
if (screenshot) {
  await page.getByText("Whole run").first().click();
  await colours();
  await page.screenshot({ path: screenshot });
}
seen.text = await page.locator("body").innerText();
seen.tags = await page.evaluate(() => [...new Set([...document.querySelectorAll("*")].map((it) => it.localName))]);
seen.elements = await page.locator("*").count();
await browser.close();
console.log(JSON.stringify(seen));
