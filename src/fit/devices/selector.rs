//! Whether a device meets a CEL selector.
//!
//! The API server bounds what a selector may cost, but a manifest on disk has not been through it.
//! So an expression is weighed before it runs, and may call only functions that we know.

use std::{
    cell::RefCell,
    rc::Rc,
    sync::{Arc, LazyLock},
    thread,
};

use cel::{
    Context, Env, ExecutionError, IdedExpr, Value,
    common::ast::{ComprehensionExpr, EntryExpr, Expr, LiteralValue},
};
use plimsoll_model::{Device, Shared, Text};
use rustc_hash::FxHashMap;

use super::values;

/// Kubernetes' own limit.
const BYTES_MAX: usize = 10 * 1024;
/// Of brackets, and of a chain of operators or calls. The parser takes much stack for each level.
const NESTING_MAX: u16 = 24;
/// Of the parsed expression, in which both kinds of nesting add up.
const DEPTH_MAX: usize = 40;
/// Bounds both the steps of one evaluation and the size of its values.
const WEIGHT_MAX: u64 = 1_000_000;
/// The most attributes that a device may have.
const DEVICE_WEIGHT: u64 = 32;
/// Each call of `matches` compiles its pattern.
const PATTERN_WEIGHT: u64 = 5000;
/// Only the pages that are used take memory.
const STACK_BYTES: usize = 64 << 20;
const VERDICTS_MAX: usize = 200_000;
const SELECTORS_MAX: usize = 1000;

/// None gives a result much larger than its arguments, which is what [`Scale`] relies on.
const FUNCTIONS: &str = "add asInteger bool charAt compareTo contains double dyn endsWith hasValue \
    indexOf int isGreaterThan isInteger isLessThan isQuantity isSemver lastIndexOf lowerAscii major \
    matches minor or orValue patch quantity semver size split startsWith string sub substring trim \
    type uint upperAscii value";

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib().with_optional_support(true);
    (env.add_extension(cel::extensions::bindings))
        .and_then(|()| env.add_extension(cel::extensions::strings))
        .and_then(|()| values::declare(&mut env))
        .expect("no function is declared twice");
    Arc::new(env)
});

/// An error completes the phrase "a selector that".
type Verdict = Result<bool, Text>;

/// Every plan asks the same questions again, and the answers depend on nothing else.
#[derive(Default)]
struct Memo {
    selectors: FxHashMap<Text, Result<Rc<IdedExpr>, Text>>,
    verdicts: FxHashMap<(Text, Shared<Device>), Verdict>,
}

thread_local! {
    static MEMO: RefCell<Memo> = RefCell::default();
}

/// Fails if the selector can be tried on no device.
pub fn check(selector: &Text) -> Result<(), Text> {
    MEMO.with_borrow_mut(|memo| memo.compiled(selector).map(drop))
}

pub fn matches(selector: &Text, device: &Shared<Device>) -> Verdict {
    MEMO.with_borrow_mut(|memo| {
        let question = (selector.clone(), device.clone());
        if let Some(known) = memo.verdicts.get(&question) {
            return known.clone();
        }
        let expression = &*memo.compiled(selector)?;
        let verdict = guarded(|| evaluate(expression, device));
        if memo.verdicts.len() >= VERDICTS_MAX {
            memo.verdicts.clear();
        }
        memo.verdicts.insert(question, verdict.clone());
        verdict
    })
}

impl Memo {
    fn compiled(&mut self, selector: &Text) -> Result<Rc<IdedExpr>, Text> {
        if self.selectors.len() >= SELECTORS_MAX {
            self.selectors.clear();
        }
        let compile = || guarded(|| compile(selector)).map(Rc::new);
        self.selectors.entry(selector.clone()).or_insert_with(compile).clone()
    }
}

/// One user's expression must not stop the planning for everyone. A thread of its own contains a
/// panic, and has the stack that the library needs for the deepest expression that we accept.
fn guarded<T: Send>(work: impl FnOnce() -> Result<T, Text> + Send) -> Result<T, Text> {
    let outcome = thread::scope(|scope| {
        thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).ok()?.join().ok()
    });
    outcome.unwrap_or_else(|| Err("cannot be evaluated".into()))
}

fn compile(selector: &str) -> Result<IdedExpr, Text> {
    if selector.len() > BYTES_MAX {
        return Err(format!("is longer than {BYTES_MAX} bytes").into());
    }
    let parser = ENVIRONMENT.parser().max_recursion_depth(NESTING_MAX).error_recovery_limit(1);
    let expression = parser.parse(selector).map_err(|_| "is not valid CEL, or nests too deeply")?;
    let mut scale = Scale::default();
    if scale.weigh(&expression, 0)? > WEIGHT_MAX {
        return Err("could take too many steps".into());
    }
    // The library goes through a map literal in an order that differs from run to run.
    if scale.has_loop && scale.has_map {
        return Err("has both a loop and a map literal".into());
    }
    Ok(expression)
}

fn evaluate(expression: &IdedExpr, device: &Device) -> Verdict {
    let mut context = Context::with_env(ENVIRONMENT.clone());
    context.add_variable_as_val("device", values::of_device(device));
    let cause = match context.resolve(expression) {
        Ok(Value::Bool(verdict)) => return Ok(verdict),
        Ok(_) => "the result is not true or false".into(),
        Err(ExecutionError::NoSuchKey(key)) => format!("no such key: {key}"),
        Err(ExecutionError::FunctionError { message, .. }) => message,
        Err(error @ ExecutionError::NoSuchOverload(_)) => error.to_string(),
        Err(ExecutionError::UndeclaredReference(name)) => format!("{name} is not declared"),
        // The other errors print whole values, and maps in no fixed order.
        Err(_) => "an operation has no result".into(),
    };
    let cause: String = cause.chars().take(200).collect();
    Err(format!("fails on a device of {} ({cause})", device.driver).into())
}

/// Works out a bound on an expression's cost, and refuses what is not modelled.
#[derive(Default)]
struct Scale<'e> {
    /// The variables in scope, each with the weight of its value.
    variables: Vec<(&'e str, u64)>,
    has_loop: bool,
    has_map: bool,
}

impl<'e> Scale<'e> {
    fn weigh(&mut self, expression: &'e IdedExpr, depth: usize) -> Result<u64, Text> {
        if depth > DEPTH_MAX {
            return Err("nests too deeply".into());
        }
        let (own, parts): (u64, Vec<&IdedExpr>) = match &expression.expr {
            Expr::Literal(LiteralValue::String(text)) => (text.inner().len() as u64, vec![]),
            Expr::Literal(LiteralValue::Bytes(bytes)) => (bytes.inner().len() as u64, vec![]),
            Expr::Literal(_) => (0, vec![]),
            Expr::Ident(name) => {
                let known = self.variables.iter().rfind(|(other, _)| other == name);
                (known.map_or(DEVICE_WEIGHT, |(_, weight)| *weight), vec![])
            }
            Expr::Select(select) => (0, vec![&select.operand]),
            Expr::List(list) => (0, list.elements.iter().collect()),
            Expr::Map(map) => {
                self.has_map = true;
                let pairs = map.entries.iter().filter_map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(pair) => Some([&pair.key, &pair.value]),
                    EntryExpr::StructField(_) => None,
                });
                (0, pairs.flatten().collect())
            }
            Expr::Call(call) => {
                let name = call.func_name.as_str();
                let is_operator = !name.starts_with(|first: char| first.is_alphabetic());
                if !is_operator && !FUNCTIONS.split(' ').any(|known| known == name) {
                    return Err(format!("calls {name}, which is not modelled").into());
                }
                let own = if name == "matches" { PATTERN_WEIGHT } else { 0 };
                (own, call.target.as_deref().into_iter().chain(&call.args).collect())
            }
            Expr::Comprehension(repeat) => return self.weigh_loop(repeat, depth + 1),
            Expr::Struct(_) | Expr::Unspecified => return Err("builds a message".into()),
        };
        let add = |sum: u64, part| Ok(sum.saturating_add(self.weigh(part, depth + 1)?));
        parts.into_iter().try_fold(own.saturating_add(1), add)
    }

    /// `cel.bind` is a loop too, over an empty list.
    fn weigh_loop(&mut self, repeat: &'e ComprehensionExpr, depth: usize) -> Result<u64, Text> {
        let range = self.weigh(&repeat.iter_range, depth)?;
        let mut total = self.weigh(&repeat.accu_init, depth)?;
        let outer = self.variables.len();
        if !matches!(&repeat.iter_range.expr, Expr::List(list) if list.elements.is_empty()) {
            self.has_loop = true;
            self.variables.extend([(&*repeat.iter_var, range), (&*repeat.accu_var, total)]);
            for step in [&repeat.loop_cond, &repeat.loop_step] {
                total = total.saturating_add(range.saturating_mul(self.weigh(step, depth)?));
            }
        }
        self.variables.push((&repeat.accu_var, total));
        let result = self.weigh(&repeat.result, depth)?;
        self.variables.truncate(outer);
        Ok(total.saturating_add(result))
    }
}
