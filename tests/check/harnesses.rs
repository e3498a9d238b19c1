//! jitsan around test harnesses and servers.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::*;

fn write(folder: &Path, files: &[(&str, &str)]) {
    files.iter().for_each(|(name, contents)| fs::write(folder.join(name), contents).unwrap());
}

#[test]
fn as_a_cargo_runner() {
    let folder = tempfile::tempdir().unwrap();
    let test = r#"#[test] fn runs_a_jit() {
        let command: Vec<String> = std::env::var("COMMAND").unwrap().split('|').map(Into::into).collect();
        assert!(std::process::Command::new(&command[0]).args(&command[1..]).status().unwrap().success());
    }"#;
    let manifest = "[package]\nname = 'user'\nedition = '2024'\n[lib]\npath = 'lib.rs'\ndoctest = false\n";
    write(folder.path(), &[("Cargo.toml", manifest), ("lib.rs", test)]);
    let cargo_test = |arguments: &str| {
        let runner = format!("target.'cfg(unix)'.runner = ['{JITSAN}', 'check', '--']");
        let mut cargo = command(env!("CARGO"), &["test", "--config", &runner, "--", "--test-threads=1"]);
        cargo.current_dir(folder.path()).env_remove("CARGO_TARGET_DIR");
        output(cargo.env("COMMAND", format!("{}|{arguments}", build_c("faults.c", &[]))))
    };
    assert!(cargo_test("overlap|fixed").status.success());
    let faulty = cargo_test("overlap");
    assert!(faulty.status.code() == Some(66) && text(&faulty.stderr).contains("error[code-overlap]"));
}

#[test]
fn around_ctest_and_lit() {
    let faults = build_c("faults.c", &[]);
    for twin in ["", "fixed"] {
        let folder = tempfile::tempdir().unwrap();
        let ctest = format!("add_test(a \"{faults}\" overlap {twin})\nadd_test(b \"{faults}\" overlap fixed)\n");
        let lit = "import lit.formats\nconfig.name = 'suite'\nconfig.suffixes = ['.test']\n\
                   config.test_format = lit.formats.ShTest()\n";
        let (a, b) = (format!("RUN: '{faults}' overlap {twin}"), format!("RUN: '{faults}' overlap fixed"));
        write(folder.path(), &[("CTestTestfile.cmake", &ctest), ("lit.cfg", lit), ("a.test", &a), ("b.test", &b)]);

        for mut harness in [command("ctest", &["-j2"]), command(python_tool("lit"), &["-j2", "."])] {
            let run = check_with(&[], harness.current_dir(folder.path()));
            assert_eq!((run.counts().0, &run.json["exit_code"]), (14, &0.into()), "{}{}", run.stdout, run.stderr);
            assert_eq!(run.status, if twin.is_empty() { 66 } else { 0 });
        }
    }
}

#[test]
fn numba_on_four_threads() {
    let run = check(&python_tool("python"), &[&subject("numba_threads.py")]);
    run.assert_clean();
    assert!(run.stdout == "59940000\n" && run.json["races"]["threads"].as_u64() > Some(1), "{}", run.stderr);
}

#[test]
fn postgresql_with_its_forked_backends() {
    let script = r#"set -e
        PATH=/usr/lib/postgresql/15/bin:$PATH
        initdb --no-sync --auth=trust --username=test data >/dev/null
        pg_ctl --wait --silent --pgdata=data --log=log start --options="-c listen_addresses= -c fsync=off -k $PWD \
            -c jit_debugging_support=on -c jit_above_cost=0 -c parallel_setup_cost=0 -c min_parallel_table_scan_size=0"
        trap 'pg_ctl --wait --silent --pgdata=data stop' EXIT
        ask() { psql --host="$PWD" --username=test --dbname=postgres --quiet --no-align --tuples-only "$@"; }
        ask -c 'create table t as select generate_series(1, 50000) as n' -c 'analyze t'
        for client in 1 2 3; do ask -c 'select sum(n) from t where n % 2 = 0' -c 'select count(*) from t' & done
        wait"#;
    let folder = public_folder();
    let jitsan = folder.path().join("jitsan");
    stdout(command("cp", &[JITSAN]).arg(&jitsan));
    let run =
        check_through(unprivileged(Command::new(jitsan)), &[], command("sh", &["-c", script]).current_dir(&folder));
    run.assert_clean();
    assert_eq!(run.stdout.matches("625025000\n").count(), 3);
    assert!(run.counts().0 >= 6 && run.counts().0 == run.counts().1, "{}", run.stderr);
}
