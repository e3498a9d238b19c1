//! ctest, with the tests that CMake's own modules discover.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::cases::{self, CATCH_3};
use crate::support::*;
use crate::{assert_finds_pair_among_200, folder_with, gtest, order, stress, with, within};

/// Configures and builds a project in which the target `suite` is a program that has been built already.
fn project(program: &str, tests: &str) -> TempDir {
    let lists = format!(
        "cmake_minimum_required(VERSION 3.25)
        project(user NONE)
        enable_testing()
        add_executable(suite IMPORTED)
        set_target_properties(suite PROPERTIES IMPORTED_LOCATION {program})
        {tests}"
    );
    let folder = folder_with(&[("CMakeLists.txt", &lists), ("data/input", "")]);
    stdout(command("cmake", &["-S", ".", "-B", "build"]).current_dir(&folder));
    folder
}

/// The script that a `*_discover_tests` runs after linking. An imported program is never linked.
fn discovered(program: &str, script: &str) -> TempDir {
    let project = project(program, "set_property(DIRECTORY PROPERTY TEST_INCLUDE_FILES found.cmake)");
    let settings = ["-DTEST_TARGET=suite", "-DTEST_LIST=all", "-DCTEST_FILE=found.cmake", "-DTEST_WORKING_DIR=."];
    let mut cmake = command("cmake", &settings);
    stdout(
        cmake
            .arg(format!("-DTEST_EXECUTABLE={program}"))
            .args(["-P", script])
            .current_dir(project.path().join("build")),
    );
    project
}

fn ctest(project: &TempDir, fault: &str, options: &[&str]) -> Command {
    within(project, with(command("ctest", &[&["--test-dir", "build"], options].concat()), &[("FAULT", fault)]))
}

#[test]
fn the_tests_of_gtest_discover_tests_are_put_back_into_one_process() {
    let tests =
        "include(GoogleTest)\ngtest_discover_tests(suite DISCOVERY_MODE PRE_TEST XML_OUTPUT_DIR xml TEST_PREFIX p.)";
    let project = project(&gtest::program(), tests);
    let ctest = |options: &[&str]| with(ctest(&project, "pair", options), &[("SIZE", "201")]);
    stdout(&mut ctest(&["-R", "Victim|Sizes"]));
    assert_finds_pair_among_200(&[], &ctest(&["-E", "Skipped", "-j", "2"]), [gtest::POLLUTER, gtest::VICTIM]);

    let filtered = stress("--rounds 4", &ctest(&["-R", "Victim|Types", "-V", "-T", "Test"]));
    filtered.assert_clean(4);
    assert!(
        filtered.suite_names() == ["gtest_suite"] && filtered.stderr.contains("(3 of 3 ran,"),
        "{}",
        filtered.stderr
    );
    stress("", &ctest(&["-R", "absent"])).assert_refused("no test ran");
}

#[test]
fn so_are_those_of_doctest_and_catch2() {
    let catch_script = format!("{CATCH_3}/lib/cmake/Catch2/CatchAddTests.cmake");
    let doctest = (cases::doctest(), "/usr/lib/cmake/doctest/doctestAddTests.cmake");
    for (program, script) in [doctest].into_iter().chain(has_conda().then(|| (cases::catch_3(), &*catch_script))) {
        let project = discovered(&program, script);
        let tests = ctest(&project, "pair", &["-E", "odd|plain [123]"]);
        let run = stress("--rounds 8", &tests);
        run.assert_pinned(&cases::PAIR, &tests);
        assert!(run.suite_names() == ["cases_suite"] && run.stderr.contains("(52 of 52 ran,"), "{}", run.stderr);
    }
}

#[test]
fn filters_that_are_patterns_are_put_together_too_unless_their_environments_differ() {
    let tests = "add_test(NAME sizes COMMAND suite --gtest_filter=*Sizes*)
        add_test(NAME cache COMMAND suite --gtest_filter=Cache.*)
        add_test(NAME apart COMMAND ${CMAKE_COMMAND} -E env SIZE=20 $<TARGET_FILE:suite> --gtest_filter=Group*)";
    let project = project(&gtest::program(), tests);
    let run = stress("--rounds 8", &ctest(&project, "pair", &[]));
    assert_eq!(order(run.only_failure()), [gtest::POLLUTER, gtest::VICTIM]);
    assert!(
        run.suite_names() == ["gtest_suite", "gtest_suite#2"] && run.stderr.contains("of 17 ran"),
        "{}",
        run.stderr
    );
}

#[test]
fn each_test_has_its_folder_its_environment_and_its_verdict() {
    let tests = r#"
        add_test(NAME placed COMMAND sh -c [[test -e input -a "$A/$B/${C-unset}/$D" = "a b/2:1/unset/preset"]]
            WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}/data)
        set_tests_properties(placed PROPERTIES
            ENVIRONMENT "A=a b;B=1;C=3" ENVIRONMENT_MODIFICATION "B=path_list_prepend:2;C=unset:;A=set:x;A=reset:")
        add_test(NAME "will (fail)" COMMAND false)
        set_tests_properties("will (fail)" PROPERTIES WILL_FAIL ON)
        add_test(NAME skips COMMAND sh -c "exit 77")
        set_tests_properties(skips PROPERTIES SKIP_RETURN_CODE 77)
        add_test(NAME disabled COMMAND false)
        set_tests_properties(disabled PROPERTIES DISABLED ON)
        add_test(NAME prints COMMAND sh -c "echo $FAULT")
        set_tests_properties(prints PROPERTIES FAIL_REGULAR_EXPRESSION leak)"#;
    let project = project("/bin/true", tests);
    let presets = r#"{"version": 3, "configurePresets": [{"name": "all", "binaryDir": "build"}],
        "testPresets": [{"name": "all", "configurePreset": "all", "environment": {"D": "preset"}}]}"#;
    write_files(&project, &[("CMakePresets.json", presets)]);
    let with_preset = |fault| within(&project, with(command("ctest", &["--preset", "all"]), &[("FAULT", fault)]));
    stdout(&mut with_preset(""));
    let run = stress("--rounds 2", &with_preset(""));
    run.assert_clean(2);
    assert_eq!(run.suite_names(), ["placed", "will (fail)", "skips", "prints"]);
    assert_eq!(stress("--rounds 1", &with_preset("leak")).only_failure()["suite"], "prints");
}

#[test]
fn fixtures_are_set_up_once_and_cleaned_up_at_the_end() {
    let tests = r#"
        add_test(NAME up COMMAND sh -c "test -z $FAULT && echo up >> log")
        add_test(NAME uses COMMAND sh -c "echo uses >> log")
        add_test(NAME down COMMAND sh -c "echo down >> log")
        set_tests_properties(up PROPERTIES FIXTURES_SETUP server)
        set_tests_properties(uses PROPERTIES FIXTURES_REQUIRED server LABELS jit)
        set_tests_properties(down PROPERTIES FIXTURES_CLEANUP server)"#;
    let project = project("/bin/true", tests);
    stress("--rounds 2", &ctest(&project, "", &["-L", "jit"])).assert_clean(2);
    stress("--rounds 2", &ctest(&project, "fails", &[])).assert_refused("no test ran: ctest failed");
    assert_eq!(fs::read_to_string(project.path().join("build/log")).unwrap(), "up\nuses\nuses\ndown\ndown\n");
}

#[test]
fn a_program_that_is_not_built_is_no_pass() {
    let project = project("/absent", "add_test(NAME built COMMAND true)\nadd_test(NAME unbuilt COMMAND suite)");
    stress("", &ctest(&project, "", &[])).assert_refused("does not find the program of unbuilt");
}

#[test]
fn tests_that_share_a_file_keep_their_order_and_rounds_take_turns() {
    let tests = r#"
        add_test(NAME removes COMMAND sh -c "sleep 0.1; rmdir shared")
        add_test(NAME makes COMMAND mkdir shared)
        set_tests_properties(removes PROPERTIES DEPENDS makes)"#;
    stress("--rounds 4 --jobs 4", &ctest(&project("/bin/true", tests), "", &[])).assert_clean(4);
}
