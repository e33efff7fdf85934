use serde_json::json;
use testbed::{Process, until};

use crate::{browser::Browser, support::*};

#[tokio::test(flavor = "multi_thread")]
async fn the_page_follows_the_daemon_and_explains_what_is_clicked() {
    let Some(browser) = Browser::start().await else { return };
    let records = with_odd_text(&MORNING);
    let split = records.partition_point(|record| record.at < minute(25));
    let mut daemon = Served::start(&records[..split], None);
    browser.open(&daemon.url).await;
    browser.shows("#figures", "6 ready").await;
    browser.holds("chart.querySelectorAll('.curve').length === 3").await;

    daemon.append(&records[split..]);
    browser.shows("#figures", "2 ready").await;
    // The timeline comes in an answer of its own.
    browser.holds("chart.querySelectorAll('a.start').length === 2").await;
    for (clicked, explained) in [
        ("#blockers a", "safe-to-evict-local-volumes=scratch"),
        ("#waiting a", "the pod does not tolerate the taint gpu"),
        ("#chart a.backoff", "group large is backed off for 5m"),
        ("#findings a", "Group large has a target of 0"),
        ("#chart a.purchase", "2 marks"),
        ("#story a", "none could cost less than"),
        ("#chart a.removal", "remove small-2"),
        ("#findings a", "Node small-2 has been gone since"),
    ] {
        browser.click(clicked).await;
        browser.shows("#explanation", explained).await;
    }

    // The middle of the chart is in the burst.
    browser.click("#chart").await;
    browser.shows("#moment", "As it was at").await;
    browser.shows("#figures", "6 ready").await;
    browser.click("#live").await;

    browser.shows("#alerts p", MARKUP).await;
    browser.enter("#subject", &format!("pod/shop/{MARKUP}")).await;
    browser.shows("#findings", &format!("Pod shop/{MARKUP} has waited")).await;
    let made =
        browser.evaluate("[document.title, document.querySelectorAll('#layout img').length]");
    assert_eq!(made.await, json!(["Plimsoll", 0]));
    let fetched =
        "performance.getEntriesByType('resource').filter(r => !r.name.startsWith(origin))";
    assert_eq!(browser.evaluate(fetched).await, json!([]));
    assert_eq!(browser.complaints().await, json!([]));

    let mut sim = morning(Default::default());
    sim.world.cluster.edit_node(&"small-3".into(), |node| node.marks.retire = true);
    sim.run_to(minute(61));
    let rolling = Served::start(sim.records(), None);
    browser.open(&rolling.url).await;
    browser.shows("#rolls", "retired").await;
    browser.shows("#roll-causes", "keeps data in the local volume scratch").await;
    browser.click("#roll-causes a").await;
    browser.shows("#explanation", "It is to be replaced, as it is marked").await;

    let guarded = Served::start(&MORNING, Some("sesame"));
    browser.open(&guarded.url).await;
    // `fetch` throws on such a token.
    browser.enter("#token", "пароль").await;
    browser.shows("#login", "The last token was refused").await;
    browser.reload().await;
    browser.enter("#token", "sesame").await;
    browser.shows("#figures", "2 ready").await;
    browser.close().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "writes docs/page.png"]
async fn take_the_screenshot() {
    let Some(browser) = Browser::start().await else { return };
    let (dir, address) = (Stopped::empty(), format!("127.0.0.1:{}", testbed::port()));
    let words = format!("demo --serve --api-address={address}");
    let demo = Process::spawn("demo", command(&dir.path(""), &words).env("TMPDIR", dir.path("")));
    until("the demo's page", || demo.log().contains(&address)).await;
    browser.resize(1280, 1000).await;
    browser.open(&format!("http://{address}/#why=node/medium-1")).await;
    browser.shows("#findings", "It stays because").await;
    browser.shows("#chart", "Waiting pods").await;
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/page.png");
    std::fs::write(file, browser.screenshot().await).unwrap();
    browser.close().await;
}
