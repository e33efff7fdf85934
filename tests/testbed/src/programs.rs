//! Skips the tests whose programs are missing.

use std::{env, io::Write};

/// Whether all these programs are on PATH. If not, it calls [`skip`].
#[must_use]
pub fn require(programs: &[&str]) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    let is_missing = |name: &&str| !env::split_paths(&path).any(|dir| dir.join(name).is_file());
    let missing: Vec<_> = programs.iter().copied().filter(is_missing).collect();
    if !missing.is_empty() {
        skip(&format!("not on PATH: {}", missing.join(", ")));
    }
    missing.is_empty()
}

/// Says that the current test is skipped, or fails it if `CI=true`.
pub fn skip(why: &str) {
    assert!(!env::var("CI").is_ok_and(|ci| ci == "true"), "CI=true allows no skipping: {why}");
    let thread = std::thread::current();
    let line = format!("skipped: {} ({why})\n", thread.name().unwrap_or("a test"));
    // The harness hides what a passing test prints with `eprintln!`.
    std::io::stderr().write_all(line.as_bytes()).expect("standard error is open");
}
