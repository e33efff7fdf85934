//! Runs the commands of `docs/incident.md`, and finds each line that it shows in their output.

use std::{env, path::Path, process::Command};

use crate::support::*;

/// Word by word, as columns are as wide as rows that the page leaves out. `…` is any number.
fn reads_as(printed: &str, shown: &str) -> bool {
    let is_same = |(printed, shown): (&str, &str)| match shown.split_once('…') {
        Some((start, end)) => (printed.strip_prefix(start).and_then(|rest| rest.strip_suffix(end)))
            .is_some_and(|number| number.parse::<u64>().is_ok()),
        None => printed == shown,
    };
    let (printed, shown) = (printed.split_whitespace(), shown.split_whitespace());
    printed.clone().count() == shown.clone().count() && printed.zip(shown).all(is_same)
}

#[test]
fn the_incident_goes_as_the_manual_tells_it() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/incident.md"));
    let manual = manual.unwrap();
    let dir = Stopped::empty();
    let programs = Path::new(PROGRAM).parent().unwrap();
    let path = format!("{}:{}", programs.display(), env::var("PATH").unwrap());
    let (mut commands, mut lines) = (0, 0);
    for block in manual.split("```").skip(1).step_by(2) {
        let transcript = block.strip_prefix("console").expect("only transcripts can be checked");
        for step in transcript.split("\n$ ").skip(1) {
            let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
            let mut shell = Command::new("sh");
            shell.args(["-c", command]).current_dir(dir.path("")).env_clear().env("PATH", &path);
            let printed = Ran(shell.output().unwrap()).text();
            let mut rest = printed.lines();
            for line in shown.lines().filter(|line| !line.is_empty()) {
                let is_there = rest.any(|found| reads_as(found, line));
                assert!(is_there, "`{command}` does not go on to print\n{line}\nbut:\n{printed}");
                lines += 1;
            }
            commands += 1;
        }
    }
    assert!(commands >= 8 && lines >= 20, "only {commands} commands and {lines} lines were read");
}
