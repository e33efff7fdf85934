//! Has the allocator return freed memory at once.
//!
//! By default mimalloc waits, and then returns it only when more is freed, so an idle daemon would
//! keep the peak of its last list or query. It reads its settings from the environment, before `main`.

use std::{env, os::unix::process::CommandExt, process::Command};

const PURGE_DELAY: &str = "MIMALLOC_PURGE_DELAY";

/// Starts this program again in the same process, unless the delay is set already.
pub fn restart_with_settings() {
    let mut arguments = env::args_os();
    if env::var_os(PURGE_DELAY).is_none()
        && let (Ok(program), Some(name)) = (env::current_exe(), arguments.next())
    {
        let error = Command::new(program).arg0(name).args(arguments).env(PURGE_DELAY, "0").exec();
        eprintln!("plimsoll: cannot set {PURGE_DELAY}, so freed memory is kept longer: {error}");
    }
}
