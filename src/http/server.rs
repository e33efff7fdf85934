//! Serves HTTP/1 so that no client can use up the process's files.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{Router, serve::Listener};
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, task::JoinHandle};

const CONNECTIONS_MAX: usize = 128;
/// Also how long an idle connection is kept.
const HEADERS_WAIT: Duration = Duration::from_secs(10);

struct Connection {
    task: JoinHandle<()>,
    has_asked: Arc<AtomicBool>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Runs until it is dropped. At the cap a new connection ends an old one, or a probe would queue
/// behind those that never finish a request.
pub async fn serve(mut listener: TcpListener, router: Router) {
    let mut open = Vec::<Connection>::new();
    loop {
        let (socket, _) = Listener::accept(&mut listener).await;
        open.retain(|connection| !connection.task.is_finished());
        if open.len() >= CONNECTIONS_MAX {
            let silent = open.iter().position(|connection| !connection.has_asked.load(Relaxed));
            let mut ended = open.remove(silent.unwrap_or(0));
            ended.task.abort();
            (&mut ended.task).await.ok();
        }
        let has_asked = Arc::new(AtomicBool::new(false));
        let (asked, routes) = (has_asked.clone(), TowerToHyperService::new(router.clone()));
        let service = service_fn(move |request| {
            asked.store(true, Relaxed);
            routes.call(request)
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEADERS_WAIT);
        let served = http.serve_connection(TokioIo::new(socket), service);
        open.push(Connection { task: tokio::spawn(async { drop(served.await) }), has_asked });
    }
}

#[cfg(test)]
mod tests {
    use axum::routing::get;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpStream,
    };

    use super::*;

    #[tokio::test]
    async fn unfinished_requests_give_way_to_a_probe_and_then_time_out() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve(listener, Router::new().route("/", get(async || "fine"))));
        let send = async |text: &str| {
            let mut client = TcpStream::connect(address).await.unwrap();
            client.write_all(text.as_bytes()).await.unwrap();
            client
        };
        let mut slow = vec![];
        for _ in 0..CONNECTIONS_MAX + 10 {
            slow.push(send("GET / HTTP/1.1\r\n").await);
        }
        let mut answer = String::new();
        let mut probe = send("GET / HTTP/1.0\r\n\r\n").await;
        probe.read_to_string(&mut answer).await.unwrap();
        assert!(answer.ends_with("fine"), "{answer}");

        // The oldest was ended for the probe's sake, and the newest can still finish.
        for (index, want) in [(0, false), (slow.len() - 1, true)] {
            slow[index].write_all(b"Host: a\r\n\r\n").await.ok();
            assert_eq!(slow[index].read_u8().await.is_ok(), want, "connection {index}");
        }
        let timed_out = tokio::time::timeout(HEADERS_WAIT * 6, slow[50].read_u8()).await;
        assert!(timed_out.unwrap().is_err());
    }
}
