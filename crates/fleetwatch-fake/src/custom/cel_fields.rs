//! Checks that the fields which a rule selects are in the schema. It is the part of CEL's type checking
//! that catches a misspelled name.

use kube_cel::cel::{IdedExpr, common::ast::Expr};

use super::{cel::escape, schema::Schema};

/// The variables in scope, the innermost last, each with its schema if that is known.
type Scope<'a> = Vec<(&'a str, Option<&'a Schema>)>;

pub(super) fn check_fields(
    expression: &IdedExpr,
    schema: &Schema,
    is_old_optional: bool,
) -> Result<(), String> {
    let mut scope = vec![
        ("self", Some(schema)),
        ("oldSelf", Some(schema).filter(|_| !is_old_optional)),
    ];
    schema_of(expression, &mut scope).map(drop)
}

fn schema_of<'a>(
    expression: &'a IdedExpr,
    scope: &mut Scope<'a>,
) -> Result<Option<&'a Schema>, String> {
    Ok(match &expression.expr {
        Expr::Ident(name) => scope
            .iter()
            .rev()
            .find(|it| it.0 == name)
            .and_then(|it| it.1),
        Expr::Select(select) => match schema_of(&select.operand, scope)? {
            Some(parent) => field_of(parent, &select.field)?,
            None => None,
        },
        Expr::Call(call) => {
            let operands = call.target.as_deref().into_iter().chain(&call.args);
            let schemas = operands
                .map(|it| schema_of(it, scope))
                .collect::<Result<Vec<_>, _>>()?;
            let indexed = schemas
                .first()
                .copied()
                .flatten()
                .filter(|_| call.func_name == "_[_]");
            indexed.and_then(|it| it.items.as_deref().or(it.additional.as_deref()))
        }
        Expr::Comprehension(each) => {
            let range = schema_of(&each.iter_range, scope)?;
            let item = range
                .and_then(|it| it.items.as_deref())
                .filter(|_| each.iter_var2.is_none());
            scope.push((&each.iter_var, item));
            schema_of(&each.loop_step, scope)?;
            scope.pop();
            None
        }
        _ => None,
    })
}

fn field_of<'a>(parent: &'a Schema, field: &str) -> Result<Option<&'a Schema>, String> {
    if parent.keywords["type"] != "object"
        || parent.is_resource && ["apiVersion", "kind", "metadata"].contains(&field)
    {
        return Ok(None);
    }
    let property = parent
        .properties
        .iter()
        .find(|(name, _)| *name == field || escape(name) == field);
    let found = property
        .map(|(_, schema)| schema)
        .or(parent.additional.as_deref());
    found
        .map(Some)
        .ok_or_else(|| format!("undefined field '{field}'"))
}
