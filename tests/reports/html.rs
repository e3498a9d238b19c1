//! The HTML page: its numbers against the report's, and its use in Chromium and Firefox.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::Path;

use jitsan::detector::report::{Report, TimelineBuilder};
use jitsan::detector::trace::{Event, ListEvent, Moment, Observation, file};
use serde_json::{Value, json};

use crate::support::*;

/// Runs a jitsan command in `folder` with `--html=NAME.html`, and returns what it printed.
fn write_page(folder: impl AsRef<Path>, name: &str, arguments: &[&str]) -> String {
    jitsan(folder, &[&[arguments[0], &format!("--html={name}.html")], &arguments[1..]].concat()).1
}

/// The data in the page of one run, and the JSON report of that run.
struct Page {
    data: Value,
    report: Value,
}

impl Page {
    fn of(arguments: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        write_page(&folder, "page", &[&[arguments[0], "--json=report.json"], &arguments[1..]].concat());
        Self::parse(&fs::read_to_string(folder.path().join("page.html")).unwrap(), folder.path())
    }

    /// The page of a scenario of `drawn.c`, with a limit on its entries and a change to each of its events.
    fn redrawn(scenario: &str, limit: usize, mut change: impl FnMut(&mut Event)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        jitsan(&folder, &["check", "--trace=trace", "--json=report.json", &build_c("drawn.c", &[]), scenario]);
        let mut builder = TimelineBuilder::new(limit);
        let trace = BufReader::new(File::open(folder.path().join("trace")).unwrap());
        let read = file::read(trace, |mut event, names| {
            change(&mut event);
            builder.observe(&event, names);
        });
        assert!(read.is_ok());
        let report: Report = serde_json::from_value(json(folder.path().join("report.json"))).unwrap();
        let mut page = Vec::new();
        report.write_html(&[], &builder.finish(), &mut page).unwrap();
        Self::parse(&text(&page), folder.path())
    }

    fn parse(page: &str, folder: &Path) -> Self {
        let data = page.split_once(r#"type="application/json">"#).unwrap().1.split_once("</script>").unwrap().0;
        Self { data: serde_json::from_str(data).unwrap(), report: json(folder.join("report.json")) }
    }

    fn timeline(&self, field: &str) -> &[Value] {
        self.data["sections"][0]["timeline"][field].as_array().unwrap()
    }

    /// Each row of the legend, as the page words it.
    fn legend(&self) -> Vec<String> {
        let item = |item: &Value| {
            let drawn = item["drawn"].as_u64().map(|drawn| format!(", with {drawn} drawn")).unwrap_or_default();
            format!(" {} ({}{drawn})", item["label"].as_str().unwrap(), item["count"])
        };
        let items = |row: &Value| row["items"].as_array().unwrap().iter().map(item).collect::<String>();
        self.timeline("legend").iter().map(|row| format!("{}:{}", row["title"].as_str().unwrap(), items(row))).collect()
    }

    fn name(&self, entry: &Value) -> &str {
        self.timeline("entries")[entry.as_u64().unwrap() as usize]["name"].as_str().unwrap()
    }

    fn links(&self) -> Vec<[&str; 2]> {
        self.timeline("links").iter().map(|link| [self.name(&link["from"]), self.name(&link["to"])]).collect()
    }

    /// The names of the entries that the first finding of a rule highlights.
    fn entries_of(&self, rule: &str) -> Vec<&str> {
        let finding = self.data["sections"][0]["findings"].as_array().unwrap().iter().find(|it| it["rule"] == rule);
        finding.unwrap()["entries"].as_array().unwrap().iter().map(|entry| self.name(entry)).collect()
    }

    /// Asserts that the legend has the report's totals, and that there is one link for each reported clash.
    #[track_caller]
    fn assert_agrees_with_report(&self) {
        let legend = self.legend();
        for word in ["registered", "unregistered"].into_iter().filter(|word| self.report[word] != 0) {
            let title = format!("{} {word}:", self.report[word]);
            assert!(legend.iter().any(|row| row.starts_with(&title)), "no {title} in {legend:?}");
        }
        for (kind, rule) in [("key", "key-reused"), ("code", "code-overlap"), ("image", "duplicate-image")] {
            let findings = self.report["findings"].as_array().unwrap().iter().filter(|it| it["rule"] == rule);
            let drawn = self.timeline("links").iter().filter(|link| link["kind"] == kind).count() as u64;
            assert_eq!(drawn, findings.map(|it| it["count"].as_u64().unwrap()).sum::<u64>(), "{rule} in {legend:?}");
        }
    }
}

#[test]
fn the_legend_accounts_for_calls_that_have_no_bar() {
    let page = Page::of(&["check", &build_c("drawn.c", &[]), "odd_calls"]);
    page.assert_agrees_with_report();
    assert_eq!(
        page.legend(),
        [
            "6 registered: later unregistered (2) never unregistered (2) replaced by a second registration (1) \
             unreadable (1)",
            "4 unregistered: at the end of a bar (2) a forked child's copy of its parent's entry (1) \
             not registered at the time (1)",
        ]
    );
    assert_eq!(page.entries_of("duplicate-register"), ["announced_twice"; 2]);
}

#[test]
fn the_legend_accounts_for_entries_past_the_limit() {
    let page = Page::redrawn("odd_calls", 1, |_| {});
    page.assert_agrees_with_report();
    assert_eq!(page.legend()[0], "6 registered: never unregistered (1) past the drawing limit (4) unreadable (1)");
    let page = Page::redrawn("two_overlaps", 5, |_| {});
    assert_eq!(page.legend()[1], "Also shown: overlapping code (4, with 2 drawn)");
}

#[test]
fn links_and_totals_are_the_reports() {
    let faults = build_c("faults.c", &[]);
    for scenario in ["overlap", "image_listed_twice", "same_code_at_a_dead_entrys_address", "announced_twice"] {
        Page::of(&["check", &faults, scenario]).assert_agrees_with_report();
    }
    Page::of(&["report", &fixture("v1.trace")]).assert_agrees_with_report();
    Page::of(&["check", &build_on_llvm("missing_free", 22), "120"]).assert_agrees_with_report();
}

#[test]
fn a_version_1_trace_names_no_tests_and_gets_its_bands_from_its_stacks() {
    let trace = tempfile::NamedTempFile::new().unwrap();
    let old = fs::read_to_string(fixture("v1.fork.trace")).unwrap();
    fs::write(&trace, old.replace(r#""function":"main""#, r#""function":"Cache_Leaky_Test::TestBody()""#)).unwrap();
    let page = Page::of(&["report", trace.path().to_str().unwrap()]);
    assert_eq!(page.timeline("tests")[0]["name"], "Cache_Leaky");
}

#[test]
fn a_load_that_aborted_is_counted_and_not_drawn() {
    let page = Page::of(&["report", &fixture("v1.fork.trace")]);
    assert_eq!(page.legend()[2], "Also shown: reused key (1, with 0 drawn) overlapping code (1)");
}

#[test]
fn a_race_names_its_entries_and_agrees_with_its_report() {
    let two_locks = build_on_llvm("two_locks", 22);
    let is_named_race = |it: &Value| it["rule"].as_str().unwrap().ends_with("-race") && it["entries"] != json!([]);
    let page = Page::of(&["check", AMPLE_RACE_BUDGET, &two_locks, "50"]);
    let findings = &page.data["sections"][0]["findings"];
    assert!(findings.as_array().unwrap().iter().any(is_named_race), "{findings}");
    page.assert_agrees_with_report();
}

#[test]
fn a_suppressed_clash_has_no_link() {
    let (folder, drawn) = (tempfile::tempdir().unwrap(), build_c("drawn.c", &[]));
    let links_with = |suppression: &str| {
        let file = folder.path().join("suppressions");
        fs::write(&file, suppression).unwrap();
        let page = Page::of(&["check", "--suppressions", file.to_str().unwrap(), &drawn, "two_overlaps"]);
        page.assert_agrees_with_report();
        page.links().iter().map(|link| link.join(" ")).collect::<Vec<_>>()
    };
    assert_eq!(links_with("").len(), 4);
    assert_eq!(links_with("code-overlap:known_overlaps"), ["under over"]);
    assert_eq!(links_with("code-overlap:main"), [""; 0]);
}

#[test]
fn a_list_that_a_fork_tore_has_no_link() {
    let page = Page::redrawn("two_overlaps", 100, |event| {
        if let Event::List(ListEvent { what: Observation::Audit(audit), .. }) = event {
            audit.moment = Moment::Birth;
        }
    });
    assert_eq!((page.timeline("entries").len(), page.links()), (8, vec![]));
}

#[test]
fn unwind_tables_are_counted_as_tables() {
    let page = Page::of(&["check", &build_c("frames.c", &["-lgcc_s"]), "address_reused"]);
    let title = format!("{} unwind tables registered:", page.report["unwind"]["registered"]);
    assert!(page.legend()[0].starts_with(&title), "{:?}", page.legend());
    assert_eq!(page.links(), [&page.entries_of("frames-overlap")[..]]);
}

#[test]
fn a_table_that_outlives_its_code_is_outlined_and_not_the_entry_that_has_gone() {
    let page = Page::of(&["check", &frames_outlive_memory()]);
    let finding = &page.data["sections"][0]["findings"][0];
    let bar = &page.timeline("entries")[finding["entries"][0].as_u64().unwrap() as usize];
    assert_eq!(json!([finding["rule"], bar["kind"], bar["end"]]), json!(["stale-frames", "table", null]));
    assert!(page.timeline("entries").iter().any(|bar| bar["kind"].is_null() && bar["end"].is_u64()));
}

#[test]
fn map_lines_and_dump_records_are_bars() {
    let page = Page::of(&["check", &build_c("profiles.c", &[]), "replaced_at_once"]);
    let names =
        Vec::from_iter(page.report["findings"][0]["perf_names"].as_array().unwrap().iter().map(|it| &it["name"]));
    assert!(names.len() == 2 && names == page.entries_of("perf-overlap"), "{names:?}");
    let page = Page::of(&["check", &build_c("dumps.c", &[]), "repeated_index"]);
    assert!(
        page.timeline("entries").iter().all(|bar| bar["kind"] == "record") && page.entries_of("bad-dump").len() == 1
    );
}

#[test]
fn a_stored_timeline_of_tables_is_still_one_of_tables() {
    let (folder, mut report) = (tempfile::tempdir().unwrap(), json(fixture("v1.stress.json")));
    report["failures"][0]["timeline"]["shows_tables"] = true.into();
    fs::write(folder.path().join("stored.json"), report.to_string()).unwrap();
    let page = Page::of(&["report", folder.path().join("stored.json").to_str().unwrap()]);
    assert!(page.legend()[0].contains("unwind table"), "{:?}", page.legend());
}

#[test]
fn the_command_can_be_pasted_into_a_shell() {
    let words = ["true", "two words", "it's", "$HOME", "*", ""];
    let page = Page::of(&[&["check"], &words[..]].concat());
    let script = format!("printf '%s\\n' {}", page.data["command"].as_str().unwrap());
    assert_eq!(stdout(&mut command("sh", &["-c", &script])).lines().collect::<Vec<_>>(), words);
}

/// Writes the pages that `tests/browser/page.test.js` opens, and runs it. One test does it all, so that each browser
/// starts only once.
#[test]
fn the_page_works_in_chromium_and_firefox() {
    let folder = tempfile::tempdir().unwrap();
    let (drawn, many) = (build_c("drawn.c", &[]), build_c("many.c", &[]));
    let gtest = gtest_on_llvm();
    std::thread::scope(|scope| {
        scope.spawn(|| write_page(&folder, "long", &["check", &many, "27000", "under"]));
        write_page(&folder, "crowd", &["check", &drawn, "crowd"]);
        write_page(&folder, "far_lanes", &["check", &drawn, "far_lanes"]);
        write_page(&folder, "keys", &["check", &build_on_llvm("missing_free", 22), "120"]);
        write_page(&folder, "late", &["check", &build_on_llvm("late_free", 22)]);
        write_page(&folder, "tables", &["check", &frames_outlive_memory()]);
        write_page(&folder, "map", &["check", &build_c("profiles.c", &[]), "replaced_at_once"]);
        write_page(&folder, "gtest", &["check", &gtest, "--gtest_filter=Backend.*"]);
        write_page(&folder, "stress", &["report", &fixture("v1.stress.json")]);
    });

    let printed = write_page(&folder, "hostile", &["check", &many, "1", "</script><img src=x><!--\x1b[2J\u{202e}\n"]);
    assert!(printed.contains(r"</script><img src=x><!--\u{1b}[2J\u{202e}\n") && !printed.contains('\x1b'), "{printed}");

    let write_changed = |name: &str, change: fn(&mut Value)| {
        let mut report = json(fixture("v1.stress.json"));
        change(&mut report["failures"][0]);
        fs::write(folder.path().join("changed.json"), report.to_string()).unwrap();
        write_page(&folder, name, &["report", "changed.json"]);
    };
    write_changed("no_timeline", |failure| _ = failure.as_object_mut().unwrap().remove("timeline"));
    write_changed("simultaneous", |failure| failure["findings"][0]["events"][1]["time_ns"] = json!(118));
    write_changed("reversed", |failure| {
        let events = &mut failure["findings"][0]["events"];
        events[0]["time_ns"] = json!(events[1]["time_ns"].as_u64().unwrap() + 1);
    });
    write_changed("attached", |failure| {
        let entry = &mut failure["timeline"]["entries"][0];
        (entry["thread"], entry["start"]) = (json!(0), json!(0));
        let event = &mut failure["findings"][0]["events"][0];
        (event["thread"], event["time_ns"], event["stack"]) = (json!(0), json!(0), json!([]));
    });

    stdout(command("node", &[&format!("{ROOT}/tests/browser/page.test.js")]).current_dir(&folder));
}
