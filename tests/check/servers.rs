//! `check --pid` on PostgreSQL and PHP.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::server::*;
use crate::support::*;

const AFTER_AN_ATTACH: [&str; 4] = ["attached", "key-frees", "table-frees", "tables-at-attach"];

#[test]
fn a_postgresql_backend_that_has_compiled_before_and_one_that_has_not() {
    let folder = public_folder();
    let mut client = Server::start(unprivileged(with_postgresql("", "ask")).current_dir(&folder));
    let mut ask = |query: &str| {
        client.say(query);
        client.answer()
    };
    let backend = ask("set jit = off; select pg_backend_pid(); set jit = on;").parse().unwrap();
    let sum = "select sum(n) from generate_series(1, 1000) as n where n % 2 = 0;";

    // LLVM is loaded during this visit. The cursor keeps its code past the end of it.
    let attachment = Attachment::to(backend, &[]);
    assert_eq!(ask(&format!("begin; declare open cursor for {sum} fetch open;")), "250500");
    let first = attachment.detach();
    first.assert_clean_but_for(&AFTER_AN_ATTACH);
    assert_eq!(first.counts(), (1, 0));
    let look = inspect(&format!("--pid={backend}"));
    assert!(look.status == 0 && look.json["entries"][0]["functions"].to_string().contains("evalexpr_"));

    let attachment = Attachment::to(backend, &[]);
    assert_eq!([ask(&format!("commit; {sum}")), ask(sum)], ["250500"; 2]);
    let second = attachment.detach();
    second.assert_clean_but_for(&AFTER_AN_ATTACH);
    assert_eq!((&second.json["found"], second.counts()), (&1.into(), (2, 3)));
    assert!(!second.json["unchecked"].to_string().contains("\"keys\""), "{}", second.stderr);

    assert_eq!(ask(sum), "250500");
    client.say("\\quit");
    assert!(client.child.wait().unwrap().success());
}

#[test]
fn phps_server_lists_new_code_over_old_after_a_reset() {
    let folder = tempfile::tempdir().unwrap();
    let script = |name: &str| format!("<?php function {name}($n) {{ return $n * 2 + 1; }} echo {name}(20);");
    let (first, second) = (script("first"), script("second"));
    write_files(&folder, &[("first.php", &first), ("second.php", &second), ("reset.php", "<?php opcache_reset();")]);
    let settings = ["enable_cli=1", "jit_buffer_size=16M", "jit=function", "jit_debug=256", "file_update_protection=0"];
    let mut php = command("php", &["-S", "127.0.0.1:0"]);
    let log = folder.path().join("log");
    php.args(settings.map(|setting| format!("-dopcache.{setting}"))).stderr(fs::File::create(&log).unwrap());
    let server = Server::start(php.current_dir(&folder));
    wait_until(|| fs::read_to_string(&log).unwrap().contains(") started"));
    let banner = fs::read_to_string(&log).unwrap();
    let address = banner.split_once("(http://").unwrap().1.split_once(')').unwrap().0;
    let get = |page: &str| {
        let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
        stream.write_all(format!("GET /{page}.php HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut response).unwrap();
        response.split_once("\r\n\r\n").unwrap().1.to_owned()
    };

    let attachment = Attachment::to(server.id(), &[]);
    assert_eq!(get("first"), "41");
    assert_eq!(attachment.detach().labels(), [by_debian("warning[bad-image]", "warning[wrong-frames]")]);

    let mut attachment = Attachment::to(server.id(), &["--live"]);
    assert_eq!([get("reset"), get("second")], ["", "41"]);
    attachment.await_text("error[code-overlap]");
    let run = attachment.detach();
    let events = &run.root_cause("code-overlap")["events"];
    assert!(events[0]["functions"].to_string().contains("first"), "{}", run.stderr);
    assert!(events[1]["functions"].to_string().contains("second"), "{}", run.stderr);
    assert_eq!(get("second"), "41");
    inspect(&format!("--pid={}", server.id())).root_cause("code-overlap");
}
