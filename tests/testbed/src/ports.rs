//! Loopback ports that no other test, in any process, will be given.

use std::{fs::File, ops::Range, sync::Mutex};

/// Below the ports that the kernel gives to outgoing connections, which could take one from a server
/// that is restarting.
const PORTS: Range<u16> = 12_000..16_000;

static CLAIMS: Mutex<Vec<File>> = Mutex::new(Vec::new());

/// A free port, reserved by a file lock until this process exits.
pub fn port() -> u16 {
    let claims = std::env::temp_dir().join("plimsoll-test-ports");
    std::fs::create_dir_all(&claims).expect("a directory for port locks");
    for port in std::iter::repeat_with(|| fastrand::u16(PORTS)).take(10_000) {
        let path = claims.join(port.to_string());
        let Ok(claim) = File::create(&path).or_else(|_| File::open(&path)) else { continue };
        // A listening probe could be inherited, for a moment, by a child that another thread is
        // starting, and then the real server could not bind.
        if claim.try_lock().is_ok() && can_bind(port) {
            crate::lock(&CLAIMS).push(claim);
            return port;
        }
    }
    panic!("no free port in {PORTS:?}, with locks in {}", claims.display());
}

fn can_bind(port: u16) -> bool {
    let socket = tokio::net::TcpSocket::new_v4().expect("a socket");
    socket.set_reuseaddr(true).expect("a socket option");
    socket.bind(([127, 0, 0, 1], port).into()).is_ok()
}
