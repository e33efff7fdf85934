//! The systemd unit.

use testbed::require;

use crate::{PLIMSOLL, command, read, run, saved};

const INSTALLED: &str = "/usr/local/bin/plimsoll";

#[test]
fn systemd_accepts_the_unit_without_a_warning() {
    if !require(&["systemd-analyze"]) {
        return;
    }
    let unit =
        saved(".service", &read("deploy/systemd/plimsoll.service").replace(INSTALLED, PLIMSOLL));
    let ran = command("systemd-analyze", &["verify"]).arg(unit.path()).output().unwrap();
    let said = String::from_utf8_lossy(&ran.stderr);
    // It exits with 0 after a key that it does not know, and may also speak of the host's units.
    let name = unit.path().file_name().unwrap().to_str().unwrap();
    assert!(ran.status.success() && !said.contains(name), "{said}");
}

#[test]
fn the_units_command_line_loads_the_example_file() {
    let unit = read("deploy/systemd/plimsoll.service");
    let start = format!("ExecStart={INSTALLED} run ");
    let flags = unit.lines().find_map(|line| line.strip_prefix(&start)).unwrap();
    let flags = flags.replace("/etc/plimsoll/", "config/").replace("%S", "/state");
    let arguments: Vec<_> = ["config", "check", "--"].into_iter().chain(flags.split(' ')).collect();
    assert!(run(PLIMSOLL, &arguments).contains("data_dir: /state/plimsoll\n"));
}
