//! The models have teeth: each of these faults, put into a copy of the shipped source, fails one.

use std::fs;
use std::path::Path;
use std::process::Command;

struct Mutant {
    /// File in `src`, old text, new text.
    edits: &'static [(&'static str, &'static str, &'static str)],
    model: &'static str,
    symptom: &'static str,
}

const NO_GENERATION_CHECK: Mutant = Mutant {
    edits: &[("registry/key.rs", "if slot.generation != key.generation() {", "if false {")],
    model: "a_stale_key_never_takes_its_slots_next_owner",
    symptom: "the second free was not refused",
};

const HOOK_OUTSIDE_THE_LOCK: Mutant = Mutant {
    edits: &[
        (
            "registry/list.rs",
            "self.0.notify(AtHook(descriptor));",
            "if action == Action::Unregister { self.0.notify(AtHook(descriptor)); } }
             pub fn port(&self) -> *const dyn Port<P> { &raw const *self.0",
        ),
        ("registry/state.rs", "fn list(&mut self)", "pub fn list(&mut self)"),
        (
            "registry/mod.rs",
            "let (key, _) = self.lock().insert(image, owner)?;",
            "let (key, port) = { let mut state = self.lock(); (state.insert(image, owner)?.0, state.list().port()) };
             #[allow(unsafe_code)]
             unsafe { (*port).notify(list::AtHook((*port).descriptor())) };",
        ),
    ],
    model: "unlocked_hook::ours_holds",
    symptom: "Causality violation",
};

const NO_BACK_LINK: Mutant = Mutant {
    edits: &[("registry/list.rs", "next.prev.set(node.0.as_ptr());", "let _ = next;")],
    model: "two_locks::ours_holds",
    symptom: "does not point back",
};

const REDIRECTED_AFTER_RETIRING: Mutant = Mutant {
    edits: &[
        ("jit/dylib/versions.rs", "        redirect();\n", ""),
        ("jit/dylib/versions.rs", "push(old);\n        }\n", "push(old);\n        }\n        redirect();\n"),
    ],
    model: "redefinition::replace_against_call",
    symptom: "a version that had been freed",
};

const STALE_COPY_SWAPPED_IN: Mutant = Mutant {
    edits: &[("jit/dylib/swaps.rs", " || self.is_stale(&version) {", " {")],
    model: "redefinition::tiers::swap_against_redefining_a_callee",
    symptom: "a copy of the old callee",
};

const RULES_LEFT_BEHIND: Mutant = Mutant {
    edits: &[(
        "registry/state.rs",
        "extra.tables = tables.take().map(Box::new);",
        "let _ = extra; std::mem::forget(tables.take());",
    )],
    model: "a_descriptions_handle_or_its_key_takes_all_back_before_the_address_is_reused",
    symptom: "was freed while the unwinder had its rules",
};

const READERS_NOT_AWAITED: Mutant = Mutant {
    edits: &[("code_index/left_right.rs", "load(Acquire) != readers {", "load(Acquire) != readers && false {")],
    model: "code_index::no_reader_meets_a_change_or_an_image_that_has_been_freed",
    symptom: "Causality violation",
};

/// Runs one model in a fresh copy of the workspace with `edits` made, and returns its verdict and its output.
fn run(edits: &[(&str, &str, &str)], model: &str) -> (bool, String) {
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let copy = scratch.join("mutant");
    let _ = fs::remove_dir_all(&copy);
    fs::create_dir_all(&copy).unwrap();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let parts = ["Cargo.toml", "Cargo.lock", "capi", "python", "src", "loom-tests"];
    assert!(Command::new("cp").current_dir(&root).arg("-r").args(parts).arg(&copy).status().unwrap().success());
    for unchanged in ["benches", "build", "docs", "examples", "tests"] {
        std::os::unix::fs::symlink(root.join(unchanged), copy.join(unchanged)).unwrap();
    }

    for (file, old, new) in edits {
        let path = copy.join("src").join(file);
        let source = fs::read_to_string(&path).unwrap();
        assert_eq!(source.matches(old).count(), 1, "{file} has changed, so this mutant must: {old}");
        fs::write(path, source.replace(old, new)).unwrap();
    }
    let output = Command::new(env!("CARGO"))
        .args(["test", "--package", "jitsan-loom-tests", "--test", "models", "--", "--exact", "--nocapture", model])
        .env("CARGO_TARGET_DIR", scratch.join("nested"))
        // The models take far less time to run than to optimise.
        .env("CARGO_PROFILE_DEV_OPT_LEVEL", "0")
        .current_dir(copy)
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(printed.contains("running 1 test"), "{printed}");
    (output.status.success(), printed)
}

#[test]
fn each_mutant_fails_a_model_that_the_real_source_passes() {
    for Mutant { edits, model, symptom } in [
        NO_GENERATION_CHECK,
        HOOK_OUTSIDE_THE_LOCK,
        NO_BACK_LINK,
        REDIRECTED_AFTER_RETIRING,
        STALE_COPY_SWAPPED_IN,
        RULES_LEFT_BEHIND,
        READERS_NOT_AWAITED,
    ] {
        let (passed, printed) = run(edits, model);
        assert!(!passed && printed.contains(symptom), "{model} missed its mutant:\n{printed}");
    }
    let (passed, printed) = run(&[], NO_BACK_LINK.model);
    assert!(passed, "{printed}");
}
