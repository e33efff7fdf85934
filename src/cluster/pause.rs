//! The annotations that hold a pause.

use std::collections::BTreeMap;

use futures::future::BoxFuture;
use http::Method;
use kube::Client;
use plimsoll_model::{PAUSE_NAMESPACE, Pause, PauseScope, Text, Timestamp};
use serde_json::json;

use super::{
    Permit,
    api::{self, ApiError},
};

const SCOPE: &str = "plimsoll.dev/pause";
const UNTIL: &str = "plimsoll.dev/pause-until";
const REASON: &str = "plimsoll.dev/pause-reason";
/// The reason is repeated in Events and on the page.
const REASON_BYTES_MAX: usize = 200;

/// Whoever mistypes a pause still wants one, so a bad scope stops scale-down and a bad end is none.
pub(crate) fn read(annotations: &BTreeMap<Text, Text>) -> Option<Pause> {
    let scope = annotations.get(SCOPE)?.trim().parse::<PauseScope>();
    let until = annotations.get(UNTIL).map(|time| time.trim().parse::<jiff::Timestamp>());
    let invalid = match (&scope, &until) {
        (Err(_), _) => Some(format!("{SCOPE} is neither scale-down nor all")),
        (_, Some(Err(_))) => Some(format!("{UNTIL} is not a time like 2030-01-31T18:00:00Z")),
        _ => None,
    };
    let reason = annotations.get(REASON).map_or("", Text::as_str);
    Some(Pause {
        scope: scope.unwrap_or(PauseScope::ScaleDown),
        until: until.and_then(Result::ok).map_or(Timestamp::NEVER, Into::into),
        reason: reason[..reason.floor_char_boundary(REASON_BYTES_MAX)].into(),
        invalid: invalid.map(Into::into),
    })
}

/// Sets the pause in place of any other, or with `None` lifts it.
pub fn set_pause<'a>(
    client: &'a Client,
    pause: Option<&'a Pause>,
) -> BoxFuture<'a, Result<(), ApiError>> {
    let patch = json!({"metadata": {"annotations": {
        SCOPE: pause.map(|pause| pause.scope),
        UNTIL: pause.map(|pause| pause.until.to_string()),
        REASON: pause.map(|pause| &pause.reason).filter(|reason| !reason.is_empty()),
    }}});
    let path = format!("/api/v1/namespaces/{PAUSE_NAMESPACE}");
    Box::pin(async move {
        api::write(client, &Permit::always(), Method::PATCH, &path, &patch).await.map(drop)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_pause_holds_and_says_what_is_wrong() {
        let read = |pairs: &[(&str, &str)]| {
            read(&pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect())
        };
        assert_eq!(read(&[(UNTIL, "2030-01-01T00:00:00Z")]), None);
        let sound = read(&[(SCOPE, "All"), (UNTIL, "1970-01-01T01:00:01+01:00")]).unwrap();
        assert_eq!(
            (sound.scope, sound.until, sound.invalid),
            (PauseScope::All, Timestamp(1000), None)
        );
        let scopeless = read(&[(SCOPE, "true")]).unwrap();
        assert_eq!(scopeless.scope, PauseScope::ScaleDown);
        assert!(scopeless.to_string().contains("neither scale-down nor all"));
        let endless = read(&[(SCOPE, "all"), (UNTIL, "tomorrow")]).unwrap();
        assert_eq!(endless.until, Timestamp::NEVER);
        assert!(endless.to_string().contains("is not a time"));
    }
}
