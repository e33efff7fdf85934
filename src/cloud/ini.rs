//! A cloud-config, in the git-config dialect that Kubernetes reads.
//!
//! INI libraries differ from it in quotes, comments and bare keys, and would misread passwords.

use std::collections::BTreeMap;

/// It never quotes the line, which may hold a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {fault}")]
pub struct IniError {
    line: usize,
    fault: &'static str,
}

/// The name of the section that a line opens, and what follows it.
fn header(line: &str) -> Option<(&str, &str)> {
    let (name, rest) = line.trim_start().strip_prefix('[')?.split_once(']')?;
    Some((name.trim(), rest))
}

pub fn has_global_section(text: &str) -> bool {
    text.lines().filter_map(header).any(|(name, _)| name.eq_ignore_ascii_case("global"))
}

/// Keys are in lower case, with `-` for `_`. Of two values for a key, the later wins.
pub type Section = BTreeMap<String, String>;

/// Every `[Global]` section as one.
pub fn global_section(text: &str) -> Result<Section, IniError> {
    Ok(sections(text, "global")?.into_iter().flatten().collect())
}

/// The sections `[name]` and `[name "anything"]`, in any case. Others are not looked into.
pub fn sections(text: &str, name: &str) -> Result<Vec<Section>, IniError> {
    let mut found = Vec::new();
    let mut is_wanted = None;
    for (line, mut content) in (1..).zip(text.lines()) {
        if let Some((own, rest)) = header(content) {
            let wanted =
                own.split_whitespace().next().is_some_and(|own| own.eq_ignore_ascii_case(name));
            found.extend(wanted.then(Section::new));
            (is_wanted, content) = (Some(wanted), rest);
        }
        let content = content.trim();
        if content.is_empty() || content.starts_with(['#', ';']) {
            continue;
        }
        let fault = |fault| IniError { line, fault };
        let is_wanted = is_wanted.ok_or(fault("a [section] must come first"))?;
        if is_wanted && let Some(section) = found.last_mut() {
            section.extend([entry(content).map_err(fault)?]);
        }
    }
    Ok(found)
}

fn entry(line: &str) -> Result<(String, String), &'static str> {
    let in_key = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    let (key, rest) = line.split_at(line.find(|c| !in_key(c)).unwrap_or(line.len()));
    let key = key.to_ascii_lowercase().replace('_', "-");
    let rest = rest.trim_start();
    let is_secret = key.ends_with("password") || key.ends_with("secret");
    let value = match rest.strip_prefix('=') {
        Some(raw) if !key.is_empty() => unquote(raw, is_secret)?,
        None if rest.is_empty() || rest.starts_with(['#', ';']) => "true".into(),
        _ => return Err("write it as key = value"),
    };
    Ok((key, value))
}

/// A secret that was silently cut at a `#` would only show as a failed login, so that is refused.
fn unquote(raw: &str, is_secret: bool) -> Result<String, &'static str> {
    let mut value = String::new();
    // Spaces outside quotes count only between other characters.
    let mut gap = String::new();
    let mut quoted = false;
    let mut started = false;
    let mut chars = raw.chars();
    while let Some(mut next) = chars.next() {
        match next {
            '#' | ';' if !quoted && gap.is_empty() && is_secret => {
                return Err("# or ; could be a comment or part of the value: \
                            put the value in double quotes, or a space before the comment");
            }
            '#' | ';' if !quoted => break,
            _ if !quoted && next.is_whitespace() => {
                gap.push(next);
                continue;
            }
            '\\' if quoted => next = escaped(chars.next())?,
            '"' => {
                quoted = !quoted;
                next = '\0';
            }
            _ => {}
        }
        if started {
            value.push_str(&gap);
        }
        gap.clear();
        started = true;
        value.extend(Some(next).filter(|&next| next != '\0'));
    }
    if quoted { Err("a double quote is not closed") } else { Ok(value) }
}

fn escaped(code: Option<char>) -> Result<char, &'static str> {
    match code {
        Some(literal @ ('\\' | '"')) => Ok(literal),
        Some('n') => Ok('\n'),
        Some('t') => Ok('\t'),
        _ => Err(r"inside double quotes, write a backslash as \\"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn password(line: &str) -> Result<String, IniError> {
        Ok(global_section(&format!("[Global]\n{line}\n"))?.remove("password").unwrap())
    }

    #[test]
    fn values_read_as_kubernetes_reads_them() {
        for (line, value) in [
            ("password=plain", "plain"),
            ("\tPassword = two words  ", "two words"),
            ("password = a=b:c ; note", "a=b:c"),
            (r#"password = " a#b;\"c\\" # note"#, r#" a#b;"c\"#),
            ("password = 'single'", "'single'"),
            (r"password = C:\new", r"C:\new"),
            ("password =", ""),
            ("password", "true"),
        ] {
            assert_eq!(password(line).as_deref(), Ok(value), "{line}");
        }
    }

    #[test]
    fn only_the_global_section_is_read() {
        let text = "[LoadBalancer]\nregion=no\n\"\n[ global ] ; ours\n  # note\nregion=yes\n\
                    [LoadBalancerClass \"x\"]\nregion=no\n";
        assert_eq!(global_section(text), Ok([("region".into(), "yes".into())].into()));
    }

    #[test]
    fn a_comment_needs_no_space_unless_it_follows_a_secret() {
        let keys = global_section("[global]\nmultizone = true; note\n");
        assert_eq!(keys, Ok([("multizone".into(), "true".into())].into()));
    }

    #[test]
    fn an_ambiguous_line_is_named_and_not_quoted() {
        for (line, fault) in [
            ("password=hunter#2", "double quotes"),
            ("password=\"hunter2", "not closed"),
            (r#"password="hunter\2""#, "backslash"),
            ("password: hunter2", "key = value"),
        ] {
            let message = password(line).unwrap_err().to_string();
            assert!(message.starts_with("line 2") && message.contains(fault), "{message}");
            assert!(!message.contains("hunter"), "{message}");
        }
    }

    proptest! {
        #![proptest_config(seeded::config())]

        #[test]
        fn any_quoted_value_reads_back(value in r#"[ -~é\t]{0,20}"#) {
            let quoted = value.replace('\\', r"\\").replace('"', "\\\"");
            prop_assert_eq!(password(&format!("password = \"{quoted}\" ; note")), Ok(value));
        }

        #[test]
        fn any_text_gives_keys_or_one_of_its_lines(body in r#"[a\[\]="\\#; é\n]{0,40}"#) {
            let text = format!("[Global]\n{body}");
            match global_section(&text) {
                Ok(keys) => prop_assert!(keys.keys().all(|key| !key.is_empty())),
                Err(error) => prop_assert!((2..=text.lines().count()).contains(&error.line)),
            }
        }
    }
}
