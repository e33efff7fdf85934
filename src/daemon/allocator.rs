//! Has the allocators return freed memory at once.
//!
//! Otherwise an idle daemon would keep the peak of its last list or query. They read their settings
//! from the environment, before `main`.

use std::{env, os::unix::process::CommandExt, process::Command};

const SETTINGS: [(&str, &str); 2] = [
    ("MIMALLOC_PURGE_DELAY", "0"),
    // zstd's buffers come from glibc, which would keep them in each thread's arena.
    ("MALLOC_MMAP_THRESHOLD_", "131072"),
];

/// Starts this program again in the same process, with the settings that are not set already.
pub fn restart_with_settings() {
    let unset: Vec<_> =
        SETTINGS.into_iter().filter(|(name, _)| env::var_os(name).is_none()).collect();
    let mut arguments = env::args_os();
    if !unset.is_empty()
        && let (Ok(program), Some(name)) = (env::current_exe(), arguments.next())
    {
        let error = Command::new(program).arg0(name).args(arguments).envs(unset).exec();
        eprintln!("plimsoll: cannot tune the allocator, so freed memory is kept longer: {error}");
    }
}
