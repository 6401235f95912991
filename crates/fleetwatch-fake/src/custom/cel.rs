//! The rules of `x-kubernetes-validations`.

use std::{
    collections::{BTreeMap, HashMap},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, LazyLock},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use kube_cel::{
    KubeCelExt,
    cel::{
        self, Context, ExecutionError, IdedExpr as Program,
        extractors::This,
        objects::{Key, Map, OptionalValue},
        parser::Parser,
    },
};
use parking_lot::Mutex;
use serde_json::Value;

use super::{formats::cached, schema::Schema};
use crate::{
    clock,
    json::Json,
    validation::{At, Errors},
};

/// The functions that both Kubernetes and the interpreter have.
const FUNCTIONS: &str = "\
    add asApproximateFloat asInteger bytes charAt cidr compareTo contains containsCIDR \
    containsIP double duration endsWith equivalent family find findAll getDate getDayOfMonth \
    getDayOfWeek getDayOfYear getEscapedPath getFullYear getHost getHostname getHours \
    getMilliseconds getMinutes getMonth getPort getQuery getScheme getSeconds hasValue indexOf \
    int intersects ip isCIDR isGlobalUnicast isGreaterThan isIP isInteger isLessThan \
    isLinkLocalMulticast isLinkLocalUnicast isLoopback isQuantity isSorted isURL isUnspecified \
    join lastIndexOf lowerAscii masked matches max min orValue prefixLength quantity replace \
    size split startsWith string sub substring sum timestamp trim uint upperAscii url value";
const RESERVED: &str = "true false null in as break const continue else for function if import let loop package namespace return var void while";
/// The parser and the interpreter use much stack for each level, and a thread may have only 2 MiB.
const DEEPEST_RULE: usize = 48;

static ROOT: LazyLock<Context<'static>> = LazyLock::new(|| {
    let mut root = Context::default().with_all();
    root.add_function("size", size);
    root
});

/// The interpreter's own counts the bytes of a string.
fn size(This(value): This<cel::Value>) -> Result<i64, ExecutionError> {
    Ok(match value {
        cel::Value::String(text) => text.chars().count(),
        cel::Value::Bytes(bytes) => bytes.len(),
        cel::Value::List(items) => items.len(),
        cel::Value::Map(map) => map.map.len(),
        _ => return Err(ExecutionError::NoSuchOverload),
    } as i64)
}

pub(super) enum Unusable {
    Malformed(String),
    NotModelled(String),
}

pub(super) fn compile(source: &str) -> Result<Arc<Program>, Arc<Unusable>> {
    type Compiled = Result<Arc<Program>, Arc<Unusable>>;
    static PROGRAMS: Mutex<BTreeMap<String, Compiled>> = Mutex::new(BTreeMap::new());
    cached(&PROGRAMS, source, || {
        if depth(source) > DEEPEST_RULE {
            return Err(Unusable::NotModelled("CEL rules that nest this deeply".into()).into());
        }
        let program = parse(source).map_err(|why| match why.contains("unsupported syntax") {
            // The interpreter can parse this, but takes an absent field for an error.
            true => Unusable::NotModelled("CEL's syntax for optional values".into()),
            false => Unusable::Malformed(why),
        })?;
        let references = program.references();
        let is_known = |name: &&str| {
            !name.starts_with(char::is_alphabetic)
                || FUNCTIONS.split(' ').any(|known| known == *name)
        };
        match references
            .functions()
            .into_iter()
            .filter(|name| !is_known(name))
            .min()
        {
            Some(name) => Err(Unusable::NotModelled(format!("the CEL function {name}")).into()),
            None => Ok(Arc::new(program)),
        }
    })
}

/// Estimates how deep the syntax tree is. A bracket costs the parser as much as several operators.
fn depth(source: &str) -> usize {
    // Comments, raw strings and other strings, each of which can hold what looks like an operator.
    const TEXT: &str = r#"(?s)//[^\n]*|[rR](?:'{3}.*?'{3}|"{3}.*?"{3}|'[^'\n]*'|"[^"\n]*")|'{3}(?:\\.|[^\\])*?'{3}|"{3}(?:\\.|[^\\])*?"{3}|'(?:\\.|[^\\'\n])*'|"(?:\\.|[^\\"\n])*""#;
    let code =
        super::formats::pattern(TEXT).map_or(source.into(), |text| text.replace_all(source, " "));
    // `floor` is the depth that an operand of `&&` or `||` starts at.
    let (mut open, mut floor, mut depth, mut deepest) = (Vec::new(), 0, 0, 0);
    let mut previous = ' ';
    for next in code.chars() {
        match next {
            '(' | '[' | '{' => {
                open.push((floor, depth + 1));
                depth += 5;
                floor = depth;
            }
            ')' | ']' | '}' => (floor, depth) = open.pop().unwrap_or((floor, depth)),
            // The parser balances a chain of these.
            '&' | '|' => depth = floor,
            // The items of a list are side by side.
            ',' => {
                floor = open.last().map_or(0, |(_, outer)| outer + 4);
                depth = floor;
            }
            '?' => (floor, depth) = (floor + 1, depth + 1),
            '+' | '-' | '*' | '/' | '%' | '.' | '<' | '>' | '=' | '!' => depth += 1,
            'n' if previous == 'i' => depth += 1,
            _ => {}
        }
        previous = next;
        deepest = deepest.max(depth);
    }
    deepest
}

fn parse(source: &str) -> Result<Program, String> {
    // The parser panics on some malformed input.
    let parsed = catch_unwind(|| {
        Parser::new()
            .parse(source)
            .map_err(|error| error.to_string())
    });
    parsed.unwrap_or_else(|_| Err("syntax error".into()))
}

pub(super) struct Rule {
    program: Arc<Program>,
    message_program: Option<Arc<Program>>,
    is_transition: bool,
    source: Value,
}

impl Rule {
    pub fn new(source: &Value) -> Option<Self> {
        let program = compile(source["rule"].text()).ok()?;
        Some(Self {
            is_transition: program.references().has_variable("oldSelf"),
            message_program: source["messageExpression"]
                .as_str()
                .and_then(|it| compile(it).ok()),
            program,
            source: source.clone(),
        })
    }

    fn check(&self, schema: &Schema, at: &At, old: Option<&Value>, errors: &mut Errors) {
        let is_optional = self.source["optionalOldSelf"].is_true();
        if self.is_transition && old.is_none() && !is_optional {
            return;
        }
        let mut scope = ROOT.new_inner_scope();
        scope.add_variable_from_value("self", convert(Some(schema), at));
        if self.is_transition {
            match old.map(|old| convert(Some(schema), old)) {
                Some(old) if !is_optional => scope.add_variable_from_value("oldSelf", old),
                old => {
                    let optional = old.map_or_else(OptionalValue::none, OptionalValue::of);
                    scope
                        .add_variable_from_value("oldSelf", cel::Value::Opaque(Arc::new(optional)));
                }
            }
        }
        let (kind, rule) = (
            schema.keywords["type"].text(),
            self.source["rule"].text().trim(),
        );
        let message = self.source["message"].as_str().map(str::trim);
        let why = match run(&self.program, &scope) {
            Ok(cel::Value::Bool(true)) => return,
            Ok(_) => {
                let computed =
                    self.message_program
                        .as_ref()
                        .and_then(|program| match run(program, &scope) {
                            Ok(cel::Value::String(text)) if !text.trim().is_empty() => {
                                Some(text.trim().to_owned())
                            }
                            _ => None,
                        });
                let message = computed
                    .or(message.map(String::from))
                    .unwrap_or_else(|| format!("failed rule: {rule}"));
                return self.report(at, kind, &message, errors);
            }
            Err(ExecutionError::NoSuchKey(key)) => format!("no such key: {key}"),
            Err(ExecutionError::DivisionByZero(_)) => "division by zero".into(),
            Err(ExecutionError::FunctionError { function, .. }) => format!("{function} failed"),
            // The other messages print values, in the order of a hash map.
            Err(_) => "no such overload".into(),
        };
        errors.invalid_text(
            &at.path,
            kind,
            format!("{why} evaluating rule: {}", message.unwrap_or(rule)),
        );
    }

    fn report(&self, at: &At, kind: &str, message: &str, errors: &mut Errors) {
        let path = format!("{}{}", at.path, self.source["fieldPath"].text());
        let path = path.trim_start_matches('.');
        match self.source["reason"].text() {
            "FieldValueForbidden" => errors.forbidden(path, message),
            "FieldValueRequired" => errors.required(path, message),
            "FieldValueDuplicate" => errors.duplicate(&At::new(&kind.into(), path)),
            _ => errors.invalid_text(path, kind, message),
        }
    }
}

fn run(program: &Program, scope: &Context) -> Result<cel::Value, ExecutionError> {
    // The interpreter panics on some operands of the wrong type.
    catch_unwind(AssertUnwindSafe(|| scope.resolve(program)))
        .unwrap_or(Err(ExecutionError::NoSuchOverload))
}

/// `is_unchanged` says that a value around this one is as it was. Only transition rules count there.
pub(super) fn check_rules(
    schema: &Schema,
    at: &At,
    old: Option<&Value>,
    is_unchanged: bool,
    errors: &mut Errors,
) {
    if !schema.has_rules || at.is_null() {
        return;
    }
    let old = old.filter(|old| !old.is_null());
    let is_unchanged = is_unchanged || old == Some(at.value);
    for rule in schema
        .rules
        .iter()
        .filter(|rule| rule.is_transition || !is_unchanged)
    {
        rule.check(schema, at, old, errors);
    }
    for (key, _) in at.entries() {
        let child = if schema.properties.contains_key(key) {
            at.field(key)
        } else {
            at.key(key)
        };
        if let Some(of_child) = schema.child(key) {
            check_rules(
                of_child,
                &child,
                old.and_then(|old| old.get(key)),
                is_unchanged,
                errors,
            );
        }
    }
    for (index, item) in at.items().iter().enumerate() {
        if let Some(of_items) = &schema.items {
            check_rules(
                of_items,
                &At::new(item, format!("{}[{index}]", at.path)),
                schema.old_item(item, old),
                is_unchanged,
                errors,
            );
        }
    }
}

/// The name by which a rule selects a property.
pub(super) fn escape(name: &str) -> String {
    if RESERVED.split(' ').any(|word| word == name) {
        return format!("__{name}__");
    }
    name.replace("__", "__underscores__")
        .replace('.', "__dot__")
        .replace('-', "__dash__")
        .replace('/', "__slash__")
}

fn convert(schema: Option<&Schema>, value: &Value) -> cel::Value {
    let keyword = |name: &str| schema.map_or("", |schema| schema.keywords[name].text());
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => cel::Value::Bool(*flag),
        Value::Number(number) => match number.as_i64() {
            Some(whole) if keyword("type") != "number" => cel::Value::Int(whole),
            _ => cel::Value::Float(number.as_f64().unwrap_or_default()),
        },
        Value::String(text) => {
            formatted(keyword("format"), text).unwrap_or_else(|| text.as_str().into())
        }
        Value::Array(items) => {
            let of_items = schema.and_then(|schema| schema.items.as_deref());
            cel::Value::List(Arc::new(
                items.iter().map(|item| convert(of_items, item)).collect(),
            ))
        }
        Value::Object(object) => {
            let mut map = HashMap::new();
            for (key, child) in object {
                let is_property = schema.is_some_and(|schema| schema.properties.contains_key(key));
                if is_property && child.is_null() {
                    continue;
                }
                let converted = convert(schema.and_then(|schema| schema.child(key)), child);
                // A reserved word also works as it is.
                if is_property && escape(key) != *key {
                    map.insert(Key::from(escape(key)), converted.clone());
                }
                map.insert(Key::from(key.clone()), converted);
            }
            cel::Value::Map(Map { map: Arc::new(map) })
        }
    }
}

fn formatted(format: &str, text: &str) -> Option<cel::Value> {
    let time = match format {
        "byte" => return Some(cel::Value::Bytes(Arc::new(STANDARD.decode(text).ok()?))),
        "date" => format!("{text}T00:00:00Z"),
        // In UTC, since that is what `getHours` and its like answer in.
        "date-time" => clock::parse(text)?.to_string(),
        _ => return None,
    };
    time.parse().ok().map(cel::Value::Timestamp)
}
