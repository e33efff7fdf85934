use plimsoll::http::api::{BindError, bind};
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

async fn code(daemon: &Served, path: &str, headers: &[(&str, &str)]) -> u16 {
    let request = http().get(format!("{}{path}", daemon.url));
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    request.send().await.unwrap().status().as_u16()
}

#[test]
fn any_address_but_loopback_needs_a_token_and_a_port_in_use_is_no_bad_configuration() {
    for address in [":8086", "0.0.0.0:8086", "[::]:8086"] {
        let Err(BindError::Invalid(why)) = bind(address, None) else { panic!("{address}") };
        assert!(why.contains("needs --api-token-file"), "{why}");
    }
    let taken = bind("127.0.0.1:0", None).unwrap();
    assert!(matches!(bind(&taken.address().to_string(), None), Err(BindError::Unavailable { .. })));
    let dir = Stopped::empty();
    dir.write("token", "\n");
    assert!(matches!(bind("127.0.0.1:0", Some(&dir.path("token"))), Err(BindError::Invalid(_))));
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_token_only_loopback_names_are_answered() {
    let daemon = Served::start(&MORNING, None);
    for (host, wanted) in [
        ("localhost:9000", 200),
        ("127.0.0.1", 200),
        ("[::1]:8086", 200),
        ("rebound.example:8086", 403),
        ("127.0.0.1.rebound.example", 403),
    ] {
        for path in ["/", "/api/v1/status"] {
            assert_eq!(code(&daemon, path, &[("host", host)]).await, wanted, "{host}{path}");
        }
    }
    assert_eq!(code(&daemon, "/api/v1/status", &[("sec-fetch-site", "cross-site")]).await, 403);
}

#[tokio::test(flavor = "multi_thread")]
async fn with_a_token_every_route_asks_for_it() {
    let daemon = Served::start(&MORNING, Some("\u{feff}sesame\r\n"));
    for route in [
        "head",
        "status",
        "why?subject=node/small-1",
        "search",
        "log",
        "cost",
        "timeline",
        "export",
    ] {
        let path = format!("/api/v1/{route}");
        assert_eq!(code(&daemon, &path, &[]).await, 401, "{route}");
        assert_eq!(
            code(&daemon, &path, &[("authorization", "Bearer sesam")]).await,
            401,
            "{route}"
        );
        let right = [("authorization", "Bearer sesame"), ("host", "plimsoll.example")];
        assert_eq!(code(&daemon, &path, &right).await, 200, "{route}");
    }
    daemon.ask("status").fails(1, "--api-token-file");
    daemon.ask("status --api-token-file=token").says(&["small-3"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn queries_are_read_only_and_bounded() {
    let daemon = Served::start(&MORNING, None);
    let long = format!("why?subject=node/{}", "x".repeat(5000));
    for (route, wanted) in [
        ("log?limit=10000", 200),
        ("log?limit=10001", 400),
        ("log?tail=10001", 400),
        ("log?limit=0", 400),
        ("log?after=18446744073709551615", 200),
        ("status?colour=red", 400),
        ("cost?by=colour", 400),
        ("why", 400),
        ("why?subject=node/none", 404),
        ("export?until=999999", 404),
        ("nothing", 404),
        (&long, 414),
    ] {
        assert_eq!(code(&daemon, &format!("/api/v1/{route}"), &[]).await, wanted, "{route}");
    }
    for method in [Method::POST, Method::PUT, Method::DELETE] {
        let answer = http().request(method, format!("{}/api/v1/status", daemon.url)).send().await;
        assert_eq!(answer.unwrap().status(), 405);
    }
    let page = http().get(&daemon.url).send().await.unwrap();
    let policy = page.headers()["content-security-policy"].to_str().unwrap();
    assert!(policy.starts_with("default-src 'none';") && !policy.contains("unsafe"), "{policy}");
    daemon
        .dir
        .run(&format!("status --server=127.0.0.1:{}", testbed::port()))
        .fails(1, "use --data-dir");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_timeline_that_grew_equals_one_drawn_at_once() {
    let timeline = async |daemon: &Served| -> Value {
        http()
            .get(format!("{}/api/v1/timeline", daemon.url))
            .send()
            .await
            .unwrap()
            .json()
            .await
            .unwrap()
    };
    let split = MORNING.partition_point(|record| record.at < minute(25));
    let mut growing = Served::start(&MORNING[..split], None);
    let early = timeline(&growing).await;
    growing.append(&MORNING[split..]);
    let whole = timeline(&Served::start(&MORNING, None)).await;
    assert_eq!(timeline(&growing).await, whole);

    let last = |chart: &Value| {
        let point = chart["points"].as_array().unwrap().last().unwrap();
        json!([point["nodes"], point["waiting"], point["cost"]])
    };
    assert_eq!((last(&early), last(&whole)), (json!([6, 0, 1_200_000]), json!([2, 1, 400_000])));
    let kinds: Vec<_> =
        whole["marks"].as_array().unwrap().iter().map(|mark| &mark["kind"]).collect();
    assert_eq!(kinds[..4], ["start", "removal", "purchase", "backoff"]);
}

async fn fetch(daemon: &Served, route: &str) -> Value {
    http().get(format!("{}/api/v1/{route}", daemon.url)).send().await.unwrap().json().await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_timeline_counts_every_order_and_each_point_is_true_of_its_second() {
    let daemon = Served::start(&DAY, None);
    let chart = fetch(&daemon, "timeline").await;
    let marks = chart["marks"].as_array().unwrap().iter();
    let proposals = marks.filter(|mark| mark["kind"] == "purchase" || mark["kind"] == "removal");
    let granted = DAY.iter().filter(|record| record.event.name() == "claim_granted").count();
    assert_eq!(proposals.map(|mark| mark["count"].as_u64().unwrap()).sum::<u64>(), granted as u64);

    let (mut state, mut records) = (plimsoll::state::State::default(), DAY.iter().peekable());
    for point in chart["points"].as_array().unwrap() {
        let second = point["at"].as_i64().unwrap() / 1000;
        while let Some(record) = records.next_if(|record| record.at.0 / 1000 <= second) {
            state.apply(record);
        }
        let truth = json!([state.cluster.nodes.len(), state.cluster.unbound.len()]);
        assert_eq!(json!([point["nodes"], point["waiting"]]), truth, "{point}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_search_follows_a_node_from_here_to_gone() {
    let split = MORNING.partition_point(|record| record.at < minute(5));
    let mut daemon = Served::start(&MORNING[..split], None);
    let found = async |daemon: &Served| fetch(daemon, "search?text=all-2").await;
    let here = json!({"subject": "node/small-2", "gone": null, "waiting": false});
    assert_eq!(found(&daemon).await, json!({"matches": [here], "count": 1}));
    daemon.append(&MORNING[split..]);
    let end = first(|event| event.name() == "node_gone");
    for _ in 0..2 {
        let found = found(&daemon).await;
        assert_eq!((&found["matches"][0]["gone"], &found["count"]), (&json!(end.at), &json!(1)));
    }
}
