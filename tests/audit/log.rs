use plimsoll::{
    event::{Actor, Event, Record},
    model::Span,
};
use serde_json::Value;
use testbed::{Process, until};

use crate::support::*;

fn numbers(text: &str) -> Vec<u64> {
    let number = |line| serde_json::from_str::<Value>(line).unwrap()["seq"].as_u64().unwrap();
    text.lines().map(number).collect()
}

fn those(wanted: impl Fn(&Record) -> bool) -> Vec<u64> {
    let found: Vec<_> = MORNING.iter().filter(|r| wanted(r)).map(|record| record.seq).collect();
    assert!(!found.is_empty());
    found
}

#[test]
fn each_filter_keeps_exactly_its_records() {
    let daemon = Stopped::with(&MORNING);
    let listed = |flags: &str| numbers(&daemon.ask(&format!("log -o json {flags}")).text());
    let (end, since, until) = (MORNING.last().unwrap(), minute(20), minute(30));
    assert_eq!(listed("--actor evictor"), those(|record| record.actor == Actor::Evictor));
    assert_eq!(
        listed(&format!("--since {since} --until {until}")),
        those(|record| since <= record.at && record.at < until + Span::secs(1))
    );
    assert_eq!(listed("--since 15m"), those(|record| record.at + Span::minutes(15) >= end.at));
    assert_eq!(listed("--tail 2"), [end.seq - 1, end.seq]);
    assert_eq!(listed("--since 3 --until 4"), [3, 4]);
    let names_it =
        |record: &Record| serde_json::to_string(&record.event).unwrap().contains("\"lab/model-0\"");
    assert_eq!(listed("--object pod/lab/model-0"), those(names_it));
    assert_eq!(
        listed("--object pod/lab/model-0 --decisions"),
        those(|r| names_it(r) && r.basis.is_some())
    );
    daemon.ask("log --follow").fails(2, "needs a running daemon");
}

#[test]
fn a_long_journal_is_listed_and_searched_whole() {
    let last = MORNING.last().unwrap();
    let tick = |seq| Record { seq, basis: None, event: Event::Tick {}, ..last.clone() };
    let records: Vec<_> =
        MORNING.iter().cloned().chain((last.seq + 1..=35_000).map(tick)).collect();
    let daemon = Stopped::with(&records);
    assert_eq!(numbers(&daemon.ask("log -o json --until 2500").text()), Vec::from_iter(1..=2500));
    daemon.ask("why node/small-2").says(&["as it was under-used", "shop/web-"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn following_prints_each_new_record_once() {
    let split = MORNING.partition_point(|record| record.at < minute(25));
    let mut daemon = Served::start(&MORNING[..split], None);
    let words = format!("log --follow --tail=1 -o json --server={}", daemon.url);
    let follower = Process::spawn("log", &mut command(&daemon.dir.path(""), &words));
    let has_printed = |count| follower.log().matches('\n').count() >= count;
    until("the first line", || has_printed(1)).await;
    daemon.append(&MORNING[split..]);
    until("the rest", || has_printed(MORNING.len() - split + 1)).await;
    assert_eq!(numbers(&follower.log()), those(|record| record.seq >= split as u64));
}
