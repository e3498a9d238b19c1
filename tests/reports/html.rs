//! The HTML page, in headless Chromium.

use serde_json::{Value, json};

use crate::support::*;

/// What `tests/browser/visit.js` sees of the page that this jitsan command writes.
fn visit(arguments: &[&str]) -> (Value, String) {
    let folder = tempfile::tempdir().unwrap();
    let (_, printed) = jitsan(&folder, &[&[arguments[0], "--html=page.html"], &arguments[1..]].concat());
    let mut node = command("node", &[&format!("{ROOT}/tests/browser/visit.js"), "page.html"]);
    let seen: Value = serde_json::from_str(&stdout(node.current_dir(&folder))).unwrap();
    assert_eq!((&seen["errors"], &seen["requests"]), (&json!([]), &json!([])));
    (seen, printed)
}

fn has(seen: &Value, field: &str, part: &str) -> bool {
    seen[field].as_str().unwrap().contains(part)
}

fn drawn(seen: &Value, what: &str) -> bool {
    seen["colours"][what].as_u64().unwrap() > 0
}

fn zooms(seen: &Value) -> bool {
    seen["zoomed"].as_object().unwrap() != seen["colours"].as_object().unwrap()
}

#[test]
fn bars_links_and_a_stack_one_click_away() {
    let (seen, _) = visit(&["check", &build_on_llvm("missing_free", 22), "300"]);
    assert!(["left", "key", "code"].iter().all(|it| drawn(&seen, it)) && zooms(&seen), "{seen}");
    assert!(seen["stackBeforeClick"] == false && has(&seen, "stack", "missing_free.cpp:"), "{seen}");
    assert!(has(&seen, "pointedAt", " ms under key 0x"), "{seen}");

    let (seen, _) = visit(&["check", &build_on_llvm("missing_free", 22), "fixed", "60"]);
    assert!(drawn(&seen, "freed") && !["left", "key", "code"].iter().any(|it| drawn(&seen, it)), "{seen}");
}

#[test]
fn tests_are_bands_under_stress_and_under_check() {
    let (seen, _) = visit(&["report", &fixture("v1.stress.json")]);
    assert!(
        drawn(&seen, "test") && has(&seen, "text", "test (2)") && has(&seen, "text", "reproduced 5 of 5"),
        "{seen}"
    );
    let (seen, _) = visit(&[
        "check",
        &build_on_llvm_with("gtest_llvm", 22, &["-lgtest_main", "-lgtest"]),
        "--gtest_filter=Backend.*",
    ]);
    assert!(drawn(&seen, "test") && has(&seen, "text", "test (2)"), "{seen}");
}

#[test]
fn over_100_000_events_make_no_more_elements() {
    let (seen, _) = visit(&["check", &build_c("many.c", &[]), "30000", "under"]);
    assert_eq!(seen["label"], "entries: 60002, threads: 2");
    assert!(seen["elements"].as_u64().unwrap() < 100 && zooms(&seen) && has(&seen, "stack", "many.c:"));
}

#[test]
fn names_from_the_program_stay_text() {
    let name = "</script><img src=x onerror=f()><!--\x1b[2J\u{202e}";
    let (seen, printed) = visit(&["check", &build_c("many.c", &[]), "1", name]);
    let spelt_out = r"</script><img src=x onerror=f()><!--\u{1b}[2J\u{202e}";
    assert!(has(&seen, "text", spelt_out) && !seen["tags"].as_array().unwrap().contains(&"img".into()), "{seen}");
    assert!(printed.contains(spelt_out) && !printed.contains('\x1b'));
}
