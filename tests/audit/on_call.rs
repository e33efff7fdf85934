//! The page as it is used in an incident: on a changing cluster, by keyboard, and on a phone.

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    http::{StatusCode, Uri},
    response::IntoResponse,
};
use serde_json::json;
use testbed::{Group, Parts, World, objects};

use crate::{
    browser::{Browser, key},
    support::*,
};

#[tokio::test(flavor = "multi_thread")]
async fn focus_and_selection_outlast_updates_and_a_stopped_daemon_shows_as_stale() {
    let Some(browser) = Browser::start().await else { return };
    let Some(mut world) = World::start(Parts::ApiServer, PROGRAM).await else { return };
    world.cloud.offer(Group::new("small", 4, 16, 0.2));
    let node = world.cloud.add_machine("small").await;
    world.daemon.start().healthy().await;
    let too_large = |name: &str| objects::pod(name, 64_000, 256);
    for name in ["first", "second"] {
        world.plane.create_unschedulable(too_large(name)).await;
    }
    browser.resize(1280, 500).await;
    browser.open(&world.daemon.api_url()).await;
    browser.shows("#waiting tr[data-key='work/second']", "not enough cpu").await;

    browser.evaluate("document.querySelector('#nodes tbody a').focus()").await;
    let select = "getSelection().selectAllChildren(document.querySelector(\
                  '#waiting tr[data-key=\"work/second\"] td:last-child'))";
    browser.evaluate(select).await;
    let held = "[document.activeElement.textContent, getSelection().toString()]";
    let before = browser.evaluate(held).await;
    assert_eq!(before, json!([node, "no group can take it; small: not enough cpu"]));
    world.plane.delete("/api/v1/namespaces/work/pods/first").await;
    world.plane.create_unschedulable(too_large("third")).await;
    browser.shows("#waiting tr[data-key='work/third']", "not enough cpu").await;
    browser.holds("!document.querySelector('tr[data-key=\"work/first\"]')").await;
    assert_eq!(browser.evaluate(held).await, before);

    // The cluster changes between the press and the release.
    let seq = browser.evaluate("moment.textContent").await;
    browser.press("#groups a").await;
    world
        .plane
        .patch(&format!("/api/v1/nodes/{node}"), json!({"spec": {"unschedulable": true}}))
        .await;
    browser.holds(&format!("moment.textContent !== {seq}")).await;
    browser.release().await;
    browser.shows("#findings", "Group small has a target of 1").await;

    browser.evaluate("scrollTo(0, document.body.scrollHeight)").await;
    world.daemon.signal("STOP");
    browser.shows("#trouble", "the daemon does not answer").await;
    browser.shows("#moment", "Stale").await;
    assert!(browser.evaluate("scrollY").await.as_f64() > Some(100.0));
    assert!(browser.is_in_view("#trouble").await);
    world.daemon.signal("CONT");
    browser.shows("#moment", "Live").await;
    assert_eq!(browser.evaluate("trouble.textContent").await, "");
    assert_eq!(browser.complaints().await, json!([]));
    let series = r#"plimsoll_pods_without_group{nearest="misfit"}"#;
    assert_eq!(world.daemon.metric(series).await, Some(2.0));
    browser.close().await;
    world.finish().await;
}

/// The routes that a proxy answers itself, and with what.
type Fault = Arc<Mutex<Option<(&'static str, StatusCode, &'static str)>>>;

async fn proxy(daemon: &Served, fault: Fault) -> String {
    let (target, client) = (daemon.url.clone(), http());
    let forward = move |uri: Uri| async move {
        let own = fault.lock().unwrap().filter(|(path, ..)| uri.path().starts_with(path));
        if let Some((_, status, body)) = own {
            return (status, body).into_response();
        }
        let answer = client.get(format!("{target}{uri}")).send().await.unwrap();
        (answer.status(), answer.headers().clone(), answer.bytes().await.unwrap()).into_response()
    };
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    tokio::spawn(async { axum::serve(socket, Router::new().fallback(forward)).await });
    url
}

#[tokio::test(flavor = "multi_thread")]
async fn the_day_can_be_searched_zoomed_and_read_on_a_phone() {
    let Some(browser) = Browser::start().await else { return };
    let daemon = Served::start(&DAY, None);
    let fault = Fault::default();
    let url = proxy(&daemon, fault.clone()).await;
    browser.resize(1280, 700).await;
    browser.open(&url).await;
    search(&browser).await;
    marks(&browser).await;
    time(&browser).await;
    nodes(&browser).await;
    assert_eq!(browser.complaints().await, json!([]));
    faults(&browser, &url, &fault).await;
    browser.close().await;
}

async fn search(browser: &Browser) {
    browser.shows("#figures", "2 ready").await;
    for (typed, best) in [
        ("large", "group/large"),
        ("shop/database", "statefulset/shop/database"),
        ("#1000", "record/1000"),
        ("node/larg-11", "node/large-11gone"),
        ("pod/shop/imports", "pod/shop/imports-"),
        ("node/meduim-20", "node/medium-20gone"),
        ("MEDIUM-1", "node/medium-1"),
    ] {
        browser.evaluate("document.activeElement.blur()").await;
        browser.keys(&format!("/{typed}")).await;
        browser.shows("#match-0", best).await;
    }
    browser.keys(&[key::DOWN, key::ENTER].concat()).await;
    browser.shows(".finding-kept", "pod shop/database-0 is marked safe-to-evict=false").await;
    browser.shows(".finding-node a", "pod/shop/database-0").await;
    assert_eq!(browser.evaluate("document.activeElement.id").await, "explanation");

    assert!(browser.evaluate("(explanation.scrollTop = 99, explanation.scrollTop)").await != 0);
    browser.click("#nodes tbody tr:last-child a").await;
    browser.shows(".finding-bought", "It was bought").await;
    assert_eq!(browser.evaluate("explanation.scrollTop").await, 0);
    browser.keys(key::ESCAPE).await;
    browser.holds("document.activeElement.matches('#nodes a')").await;
}

async fn marks(browser: &Browser) {
    browser.click("#chart a.removal[aria-label^='2026-01-05T15:51']").await;
    browser.shows("#explained", "8 marks").await;
    browser.click("#chart a.purchase[aria-label^='2026-01-05T15:00']").await;
    browser.shows("#explained", "2 marks").await;
    browser.click("#story a").await;
    browser.shows(".finding-order_failed", "quota exceeded").await;
    browser.click(".finding-order_failed a").await;
    browser.shows(".finding-record", "4 x medium, 1 x small").await;

    browser.click("#chart a.purchase[aria-label^='2026-01-05T12:00']").await;
    browser.shows("#findings summary", "Pods (55)").await;
    browser.click("details[data-key=Pods] summary").await;
    let visible = |list| {
        format!(
            "[...document.querySelectorAll('details[data-key={list}] a')]\
             .filter(link => link.checkVisibility()).length"
        )
    };
    assert_eq!(browser.evaluate(&visible("Pods")).await, 55);
    assert_eq!(browser.evaluate(&visible("Nodes")).await, 4);
}

async fn time(browser: &Browser) {
    browser.evaluate("scrollTo(0, 0)").await;
    let below = async |mark: &str, offset: f64| {
        let glyph = format!("#chart a[aria-label^='2026-01-05T{mark}'] text");
        let (x, y) = browser.middle(&glyph).await;
        (x + offset, y + 150.0)
    };
    // Either spike is narrower than a pixel.
    for (mark, waiting) in [("12:00", 55), ("15:00", 22)] {
        browser.point(below(mark, 3.0).await).await;
        browser.shows("#readout", &format!("Waiting pods: {waiting} ")).await;
        let read = browser.evaluate("readout.textContent").await;
        let read: Vec<_> = read.as_str().unwrap().split(" · ").collect();
        browser.drag(below(mark, 3.0).await, below(mark, 3.0).await).await;
        browser.shows("#moment", &format!("As it was at {}", read[0])).await;
        let figures =
            browser.evaluate("[...figures.querySelectorAll('b')].map(b => b.textContent)");
        let figures = figures.await;
        assert_eq!(format!("Nodes: {}", figures[0].as_str().unwrap()), read[1]);
        assert_eq!(figures[2], waiting.to_string());
    }

    browser.drag(below("15:00", -20.0).await, below("15:00", 50.0).await).await;
    browser
        .holds("range.value === 'other' && chart.querySelectorAll('a.purchase').length === 1")
        .await;
    browser.evaluate("(at.focus(), at.select())").await;
    browser.keys(&["15:30", key::ENTER].concat()).await;
    browser.shows("#moment", "As it was at 2026-01-05T15:30:00Z").await;
    browser.evaluate("chart.focus()").await;
    browser.keys(key::RIGHT).await;
    browser.shows("#moment", "As it was at 2026-01-05T15:31:").await;
    browser.keys(&[key::DOWN, key::DOWN, key::ENTER].concat()).await;
    browser.shows("#findings", "group large is backed off for 5m").await;

    // The hour ends at the time that is shown, so it has the order and not the removals.
    browser.click("#range option[value='1h']").await;
    browser.holds("chart.querySelector('a.purchase') && !chart.querySelector('a.removal')").await;
    for _ in 0..2 {
        let span = browser.evaluate("chart.querySelector('[data-key=axis]').textContent").await;
        browser.click("#zoom-out").await;
        browser
            .holds(&format!("chart.querySelector('[data-key=axis]').textContent !== {span}"))
            .await;
    }
    browser.shows("#chart a.removal", "8").await;
    browser.click("#live").await;
    browser.shows("#moment", "Live").await;
}

async fn nodes(browser: &Browser) {
    browser.evaluate("location.hash = 'at=2026-01-05T16:30:00+01:00'").await;
    browser.shows("#moment", "As it was at 2026-01-05T15:30:00Z").await;
    browser.click("#nodes th a[data-key=price]").await;
    browser.shows("#nodes tbody tr:first-child", "$0.680/h").await;
    browser.shows("#nodes tbody tr:last-child", "$0.100/h").await;
    browser.enter("#filter", "SMALL").await;
    browser.reload().await;
    browser
        .holds("filter.value === 'SMALL' && nodes.querySelectorAll('tbody tr').length === 1")
        .await;
    // The chart comes on its own, and moves the table down.
    browser.holds("chart.querySelector('.curve') !== null").await;

    for (width, height) in [(1024, 768), (390, 844)] {
        browser.resize(width, height).await;
        browser.click("#nodes tbody a").await;
        browser.shows("#findings", "It was bought").await;
        assert!(browser.is_in_view("#findings p").await, "at {width} px");
        let sizes = "[document.documentElement.scrollWidth, \
                     document.querySelector('#nodes tbody tr').offsetHeight < 110]";
        assert_eq!(browser.evaluate(sizes).await, json!([width, true]));
        browser.click("#close").await;
        browser.holds("!document.querySelector('#findings')").await;
    }
    // The figures are as tall for a cost of four digits as for one of three.
    let top = "chart.getBoundingClientRect().top - figures.getBoundingClientRect().top";
    let past = browser.evaluate(top).await;
    browser.click("#live").await;
    browser.shows("#figures", "2 ready").await;
    assert_eq!(browser.evaluate(top).await, past);
}

async fn faults(browser: &Browser, url: &str, fault: &Fault) {
    let set = |own| *fault.lock().unwrap() = own;
    set(Some(("/api/v1/why", StatusCode::TOO_MANY_REQUESTS, r#"{"error": "the daemon is busy"}"#)));
    browser.open(&format!("{url}/#at=2026-01-05T15:30:00Z&why=group/large")).await;
    browser.shows("#explanation", "the daemon is busy").await;
    set(None);
    browser.shows("#findings", "Group large has a target of 1").await;

    set(Some(("/api", StatusCode::BAD_GATEWAY, "<html>Bad Gateway</html>")));
    browser.shows("#trouble", "something other than the daemon answered, with HTTP 502").await;
    set(None);
    browser.shows("#moment", "As it was at").await;

    browser.open(&format!("{url}/#since=yesterday")).await;
    browser.shows("#trouble", "cannot be shown: since: \"yesterday\" is not a moment").await;
    browser.click("#trouble a").await;
    browser.holds("trouble.textContent === '' && location.hash === ''").await;
}
