//! What long commands show while they work.

use std::{
    fs,
    io::Read,
    process::{Command, Stdio},
};

use testbed::require;

use crate::support::*;

/// The export comes through a named pipe, so the command lasts until its progress has been seen.
#[test]
fn progress_is_shown_on_a_terminal_and_nowhere_else() {
    if !require(&["script", "mkfifo", "timeout"]) {
        return;
    }
    let dir = Stopped::with(&MORNING);
    dir.ask("export backup").text();
    assert_eq!(dir.run("why node/small-2 --from=backup").0.stderr, b"");

    assert!(Command::new("mkfifo").arg(dir.path("pipe")).status().unwrap().success());
    let why = r#"timeout 120 "$PROGRAM" why node/small-2 --from=pipe"#;
    let mut terminal = Command::new("script");
    terminal.args(["-qec", why, "/dev/null"]).current_dir(dir.path(""));
    terminal.env("PROGRAM", PROGRAM).env("TERM", "xterm").env_remove("NO_COLOR");
    let mut terminal = terminal.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut screen, mut shown) = (terminal.stdout.take().unwrap(), vec![]);
    while !String::from_utf8_lossy(&shown).contains("searching") {
        let mut bytes = [0; 256];
        let count = screen.read(&mut bytes).unwrap();
        assert!(count > 0, "no progress in {:?}", String::from_utf8_lossy(&shown));
        shown.extend(&bytes[..count]);
    }

    fs::write(dir.path("pipe"), fs::read(dir.path("backup")).unwrap()).unwrap();
    screen.read_to_end(&mut shown).unwrap();
    assert!(terminal.wait().unwrap().success());
    let shown = String::from_utf8_lossy(&shown);
    let (_, after_the_last_wipe) = shown.rsplit_once("\x1b[2K").unwrap();
    assert!(after_the_last_wipe.contains("Node small-2"), "{shown:?}");
}
