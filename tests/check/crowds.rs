//! jitsan around programs with many threads or processes.

use std::process::Command;

use crate::support::*;

#[test]
fn numba_on_four_threads() {
    let run = check(&python_tool("python"), &[&subject("numba_threads.py")]);
    run.assert_clean();
    assert!(run.stdout == "59940000\n" && run.json["races"]["threads"].as_u64() > Some(1), "{}", run.stderr);
}

#[test]
fn postgresql_with_its_forked_backends() {
    let settings = "-c parallel_setup_cost=0 -c min_parallel_table_scan_size=0";
    let script = "ask -c 'create table t as select generate_series(1, 50000) as n' -c 'analyze t'
        for client in 1 2 3; do ask -c 'select sum(n) from t where n % 2 = 0' -c 'select count(*) from t' & done
        wait";
    let folder = public_folder();
    let jitsan = folder.path().join("jitsan");
    stdout(command("cp", &[JITSAN]).arg(&jitsan));
    let run =
        check_through(unprivileged(Command::new(jitsan)), &[], with_postgresql(settings, script).current_dir(&folder));
    run.assert_clean();
    assert_eq!(run.stdout.matches("625025000\n").count(), 3);
    assert!(run.counts().0 >= 6 && run.counts().0 == run.counts().1, "{}", run.stderr);
}
