//! Help and completions.

use crate::support::*;

const COMMANDS: [&str; 7] = ["check", "stress", "replay", "report", "run", "doctor", "completions"];

#[test]
fn every_command_has_help_with_an_example() {
    let top = stdout(&mut command(JITSAN, &["--help"]));
    for name in COMMANDS {
        let help = stdout(&mut command(JITSAN, &[name, "--help"]));
        assert!(top.contains(name) && help.split("Examples:").nth(1).unwrap().contains(&format!("jitsan {name}")));
        assert!(!help.contains('\x1b'));
    }
}

#[test]
fn bash_completes_commands_and_options() {
    let complete = |words: &str| {
        let script = format!(
            "source <({JITSAN} completions bash); COMP_WORDS=(jitsan {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _jitsan jitsan \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo \"${{COMPREPLY[@]}}\""
        );
        stdout(&mut command("bash", &["-c", &script]))
    };
    assert_eq!([complete("re"), complete("stress --sha"), complete("_")], ["replay report\n", "--shard\n", "\n"]);
    assert!(
        ["zsh", "fish"]
            .iter()
            .all(|shell| stdout(&mut command(JITSAN, &["completions", shell])).contains("suppressions"))
    );
}
