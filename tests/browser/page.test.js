// The page's tests in each browser. tests/reports/html.rs writes the pages, and runs this in their folder.

import assert from "node:assert/strict";
import { after, before, describe, it } from "node:test";
import { BROWSERS, Reader, WINDOW } from "./reader.js";

const isInside = (inner, outer) =>
  inner.left >= outer.left && inner.right <= outer.right && inner.top >= outer.top && inner.bottom <= outer.bottom;
const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;

/** Asserts that the timeline is on screen, with just these labels on it and none covering another. */
async function assertLabels(reader, expected) {
  const [[canvas], labels] = [await reader.all("canvas"), await reader.all(".labels span")];
  assert.ok(isInside(canvas, { left: 0, top: 0, right: WINDOW.width, bottom: WINDOW.height }), JSON.stringify(canvas));
  assert.equal(await reader.page.$eval("canvas", (it) => it.width), Math.round(canvas.width), "it is stretched");
  assert.deepEqual(
    labels.map((label) => label.text),
    expected,
  );
  for (const label of labels) {
    assert.ok(isInside(label, canvas), `${label.text} is out of view`);
    assert.ok(!labels.some((other) => other !== label && overlap(label, other)), `${label.text} is covered`);
  }
}

const TESTS = {
  async "search and the pointer pick one entry of 20,000"(reader) {
    await reader.open("crowd");
    await reader.search("f_12345");
    const details = await reader.text(".pinned");
    assert.match(details, /^f_12345 \(and 1 more\): registered by thread 1 at .* never unregistered/);

    // The search has made the rows tall enough for the next one down to be clicked.
    const outline = await reader.painted("accent");
    const [x, y] = [outline.right - 20, outline.bottom + 7];
    await reader.page.mouse.click(x, y);
    await reader.page.mouse.move(x, y + 15);
    assert.match(await reader.text(".pinned"), /^f_12346 /);
    assert.match(await reader.text(".status"), /^f_12347 /);

    const [entry, image] = [/entry (0x\w+)/.exec(details)[1], /image (0x\w+)/.exec(details)[1]];
    const lastByte = (0x20000000 + 12346 * 64 - 1).toString(16);
    for (const query of ["G_12345", entry, image, `0x00${lastByte}`, lastByte]) {
      await reader.search(query);
      assert.deepEqual([await reader.text("output"), await reader.text(".pinned")], ["1 of 1", details], query);
    }
    await reader.search("f_1234");
    await reader.press("Enter");
    assert.equal(await reader.text("output"), "2 of 11");
    assert.match(await reader.text(".pinned"), /^f_12340 /);
    await reader.search("zz");
    assert.deepEqual([await reader.text("output"), await reader.text(".pinned")], ["no drawn entry matches", ""]);
  },

  async "taller rows tell neighbours apart, and keep the pinned entry in view"(reader) {
    await reader.open("crowd");
    const [canvas] = await reader.all("canvas");
    const pinAt = async (y) => {
      await reader.page.mouse.click(canvas.right - 20, y);
      return Number(/^f_(\d+) /.exec(await reader.text(".pinned"))[1]);
    };
    const first = await pinAt(canvas.top + 200);
    await reader.click("button", "Taller rows", 6);
    const outline = await reader.painted("accent");
    assert.equal(await pinAt(outline.top - 7), first - 1);
  },

  async "the keyboard reaches every entry's details"(reader) {
    await reader.open("far_lanes");
    await reader.page.focus("input");
    await reader.press("Tab", "ArrowDown");
    assert.match(await reader.text(".pinned"), /^twin: registered by thread 1 .*image repeated by twin/s);
    await reader.press("End", "ArrowUp");
    assert.match(await reader.text(".pinned"), /^clashing: registered by thread 40 .*lies over the code of clashing/s);
    assert.ok(await reader.painted("accent"));
    await reader.press("Escape");
    assert.deepEqual([await reader.text(".pinned"), await reader.painted("accent")], ["", null]);
  },

  async "an open finding's marks and entries stay in view until it is closed"(reader) {
    await reader.open("far_lanes");
    assert.deepEqual(await reader.texts(".stack"), []);
    await reader.click("summary", "code-overlap");
    await assertLabels(reader, ["1a", "1b", "clashing", "clashing"]);
    assert.match(await reader.text(".stack"), /drawn\.c:/);
    assert.match(await reader.text(".status"), /^2 of 41 lanes/);
    await reader.click("button", "Zoom in", 4);
    assert.deepEqual(await reader.texts(".labels .mark"), ["1a", "1b →"]);

    await reader.click("summary", "duplicate-image");
    assert.deepEqual((await reader.texts(".labels .mark")).slice(2), ["2a", "2b"]);
    await reader.click("summary", "duplicate-image");
    await assertLabels(reader, ["1a", "1b", "clashing", "clashing"]);
    await reader.click("summary", "code-overlap");
    await assertLabels(reader, []);
  },

  async "two marks at nearly one time are both visible"(reader) {
    await reader.open("simultaneous");
    await reader.click("summary", "code-overlap");
    await assertLabels(reader, ["1a", "1b", "forgotten"]);
  },

  async "a reused key is linked, and search finds its owners"(reader) {
    await reader.open("keys");
    assert.ok((await reader.painted("left")) && (await reader.painted("key")));
    const key = /key (0x\w+)/.exec(await reader.text(".finding summary"))[1];
    await reader.search(key);
    assert.match(await reader.text(".pinned"), new RegExp(`key ${key}.*key reused by`, "s"));
  },

  async "a stress page starts with the guilty tests, and tests are bands"(reader) {
    await reader.open("stress");
    const text = await reader.text("body");
    assert.match(text, /^Backend\.Forgets breaks Backend\.Remembers\n.*reproduced 5 of 5.*test \(2\)/s);
    assert.ok((await reader.painted("test")) && (await reader.painted("code")));
    await reader.open("gtest");
    assert.match(await reader.text(".legend"), /test \(2\)/);
    assert.ok(await reader.painted("test"));
  },

  async "an entry from before an attach has no time"(reader) {
    await reader.open("attached");
    await reader.click("summary", "code-overlap");
    await assertLabels(reader, ["1a", "1b", "forgotten", "remembered"]);
    assert.match(await reader.text(".finding[open]"), /1a before attach: registered forgotten/);
    await reader.click("button", "forgotten");
    assert.match(await reader.text(".pinned"), /^forgotten: listed before attach, unregistered at 7\.376 ms/);
  },

  async "findings open without a timeline"(reader) {
    await reader.open("no_timeline");
    await reader.click("summary", "code-overlap");
    assert.deepEqual([(await reader.all("canvas")).length, (await reader.all(".stack")).length], [0, 2]);
  },

  async "over 100,000 events make no more elements"(reader) {
    await reader.open("long");
    assert.match(await reader.text(".legend"), /^54002 registered:.*^48600 unregistered:/ms);
    await reader.click("summary", "code-overlap");
    await assertLabels(reader, ["1a", "1b", "under", "over_it"]);
    assert.ok((await reader.page.$$eval("*", (all) => all.length)) < 150);
  },

  async "names from the program stay text"(reader) {
    await reader.open("hostile");
    await reader.click("summary", "code-overlap");
    await reader.click("button", "<img");
    const speltOut = String.raw`</script><img src=x><!--\u{1b}[2J\u{202e}\n`;
    for (const place of [".command", "summary", ".labels", ".pinned"]) {
      assert.ok((await reader.text(place)).includes(speltOut), place);
    }
    assert.equal(await reader.page.$("img"), null);
  },

  async "dragging moves the view, and pins nothing"(reader) {
    await reader.open("stress");
    await reader.click("button", "Zoom in");
    const [[canvas], before] = [await reader.all("canvas"), await reader.painted("code")];
    const [{ mouse }, y] = [reader.page, canvas.top + 47];
    await mouse.move(canvas.right - 20, y);
    await mouse.down();
    await mouse.move(canvas.left + 120, y);
    await mouse.up();
    await reader.settle();
    assert.ok(before === null && (await reader.painted("code")), "the link has not come into view");
    assert.equal(await reader.text(".pinned"), "");
  },

  async "a stale table has a bar of its own, which goes on past the free"(reader) {
    await reader.open("tables");
    await reader.click("summary", "stale-frames");
    const [table, [, free]] = [await reader.painted("table-left"), await reader.all(".labels .mark")];
    assert.ok(table.right > free.right && (await reader.painted("freed")));
    assert.match(await reader.text(".labels span.name"), /^the unwind table at 0x/);
  },

  async "a perf-overlap shows both of its names, and the coverage"(reader) {
    await reader.open("map");
    const names = /both (\S+) and (\S+);/.exec(await reader.text(".finding summary")).slice(1);
    await reader.click("summary", "perf-overlap");
    assert.deepEqual(await reader.texts(".labels .name"), names);
    const [[canvas], bars] = [await reader.all("canvas"), await reader.painted("perf")];
    assert.ok(bars.left > canvas.left + 92, "the lines begin out of view");
    assert.match(await reader.text(".consumer"), /^ ?perf: 2 map lines; perf names \d+% of/m);
    assert.equal((await reader.all(".consumer meter")).length, 3);
  },

  async "a cause is not called a consequence"(reader) {
    await reader.open("late");
    assert.match(await reader.text(".consequence summary"), /^began with error\[key-freed\]/);
  },

  async "marks that lie close are in the order of their times"(reader) {
    for (const [page, order] of [
      ["simultaneous", "1a 1b"],
      ["reversed", "1b 1a"],
    ]) {
      await reader.open(page);
      await reader.click("summary", "code-overlap");
      const marks = (await reader.all(".labels .mark")).sort((a, b) => a.left - b.left);
      assert.equal(marks.map((mark) => mark.text).join(" "), order);
    }
  },

  async "no mark hides its finding's link"(reader) {
    for (const [page, rule, colour] of [
      ["late", "key-reused", "key"],
      ["far_lanes", "code-overlap", "code"],
    ]) {
      await reader.open(page);
      await reader.click("summary", rule);
      const link = await reader.painted(colour);
      assert.ok(!link.hasGap, page);
      assert.ok(!(await reader.all(".labels > *")).some((label) => overlap(label, link)), page);
    }
  },

  async "an entry's details leave the finding in view, and can be closed"(reader) {
    await reader.open("late");
    await reader.click("summary", "key-reused");
    await reader.click("button", "code_a");
    const [[panel], [summary]] = [await reader.all(".panel"), await reader.all(".finding summary")];
    assert.ok((await reader.text(".pinned")) !== "" && summary.top >= panel.bottom);
    await reader.click(".pinned button", "");
    assert.equal(await reader.text(".pinned"), "");
  },

  async "a narrow window has room for the finding"(reader) {
    await reader.resize({ width: 400, height: 700 });
    await reader.open("late");
    await reader.click("summary", "key-reused");
    await reader.click("button", "code_a");
    const [[panel], [details]] = [await reader.all(".panel"), await reader.all(".pinned")];
    assert.ok(details.height < 700 / 5 && panel.bottom < 700 / 4, JSON.stringify([panel, details]));
  },

  async "Page Down skips no text"(reader) {
    await reader.open("late");
    await reader.click("summary", "key-reused");
    await reader.page.$$eval("details details", (all) => all.map((stack) => stack.toggleAttribute("open")));
    await reader.page.evaluate(() => document.body.style.setProperty("padding-bottom", "2000px"));
    const [panel] = await reader.all(".panel");
    const distance = await reader.pageDown();
    assert.ok(distance > 100 && distance <= WINDOW.height - panel.height, `${distance}`);
  },

  async "resizing keeps the pinned entry in view"(reader) {
    await reader.open("crowd");
    await reader.search("f_12345");
    for (const size of [{ width: 700, height: 520 }, WINDOW]) {
      await reader.resize(size);
      assert.ok(await reader.painted("accent"), JSON.stringify(size));
    }
  },

  async "the command can be copied"(reader) {
    await reader.open("late");
    await reader.click("button", "Copy");
    await reader.page.focus("input");
    await reader.page.keyboard.down("Control");
    await reader.press("v");
    await reader.page.keyboard.up("Control");
    assert.equal(await reader.page.$eval("input", (field) => field.value), await reader.text(".command"));
  },

  async "a guilty test's band has its name, however short it is"(reader) {
    await reader.open("gtest");
    assert.deepEqual(await reader.texts(".labels .test"), ["Backend.Forgets"]);
  },

  async "printing shows the stacks of findings that are closed"(reader) {
    await reader.open("late");
    await reader.page.evaluate(() =>
      addEventListener("beforeprint", () => {
        document.title = `${document.querySelectorAll(".finding[open] .stack").length} stacks`;
      }),
    );
    await reader.page.pdf();
    await reader.settle();
    assert.equal(await reader.page.title(), `${(await reader.page.$$(".stack")).length} stacks`);
    assert.deepEqual(await reader.texts(".stack"), []);
  },

  async "the theme is the browser's"(reader, { isDark }) {
    await reader.open("stress");
    const colours = await reader.page.evaluate(() => {
      const { color, backgroundColor } = getComputedStyle(document.body);
      const axis = document.querySelector("canvas").getContext("2d").getImageData(1, 1, 1, 1).data;
      return [color.match(/\d+/g), backgroundColor.match(/\d+/g), [...axis]];
    });
    assert.deepEqual(
      colours.map(([, green]) => green < 128),
      [!isDark, isDark, isDark],
    );
  },
};

describe("the page", { concurrency: true }, () => {
  for (const [name, kind] of Object.entries(BROWSERS)) {
    describe(name, { concurrency: false }, () => {
      let browser;
      let reader;
      before(async () => {
        browser = await kind.launch();
        reader = await Reader.start(browser);
      });
      after(() => browser?.close());
      for (const [title, test] of Object.entries(TESTS)) {
        it(title, async () => {
          await reader.resize(WINDOW);
          await test(reader, kind);
          reader.assertQuiet();
        });
      }
    });
  }
});
