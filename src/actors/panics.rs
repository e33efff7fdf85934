//! Tells a panic that a supervisor will handle from one that must end the process.

use std::{
    cell::Cell,
    future,
    panic::{self, AssertUnwindSafe},
    pin::pin,
    process,
    task::Poll,
};

thread_local! {
    /// Whether this thread is inside [`catch`].
    static IS_SUPERVISED: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("it panicked: {0}")]
pub(super) struct Panic(String);

/// Nothing restarts the journal's writer, the bus or the lease, and the process must not live on
/// without them.
pub fn exit_on_unsupervised_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        if !IS_SUPERVISED.get() {
            process::exit(1);
        }
    }));
}

/// The caller must have the actor restarted after a panic.
pub(super) fn catch<T>(work: impl FnOnce() -> T) -> Result<T, Panic> {
    let outer = IS_SUPERVISED.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_SUPERVISED.set(outer);
    result.map_err(|payload| {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or_else(|| payload.downcast_ref::<&str>().copied());
        Panic(message.unwrap_or("no message").into())
    })
}

pub(super) async fn catch_async<T>(work: impl Future<Output = T>) -> Result<T, Panic> {
    let mut work = pin!(work);
    future::poll_fn(|context| match catch(|| work.as_mut().poll(context)) {
        Ok(poll) => poll.map(Ok),
        Err(panic) => Poll::Ready(Err(panic)),
    })
    .await
}

#[cfg(test)]
mod tests {
    use std::{env, process::Command, thread};

    use super::*;

    /// The hook ends its process, so the test runs itself again as a child.
    #[test]
    fn only_a_panic_outside_supervision_ends_the_process() {
        const CHILD: &str = "PLIMSOLL_TEST_CHILD";
        if env::var_os(CHILD).is_some() {
            exit_on_unsupervised_panic();
            println!("survived: {}", catch(|| panic!("inside")).unwrap_err());
            thread::spawn(|| panic!("outside")).join().ok();
            return;
        }
        let child = Command::new(env::current_exe().unwrap())
            .args(["only_a_panic_outside_supervision", "--nocapture"])
            .env(CHILD, "true")
            .output()
            .unwrap();
        assert!(String::from_utf8_lossy(&child.stdout).contains("survived: it panicked: inside"));
        assert_eq!(child.status.code(), Some(1));
    }
}
