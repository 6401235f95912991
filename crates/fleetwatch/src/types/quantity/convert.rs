//! Converts quantities from and to integers, JSON and the text-only type of `k8s-openapi`.

use std::{borrow::Cow, fmt};

use k8s_openapi::apimachinery::pkg::api::resource::Quantity as ApiQuantity;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{NANOS_PER_UNIT, Notation, ParseQuantityError, Quantity};

macro_rules! from_integer {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Quantity {
            fn from(units: $integer) -> Self {
                Self::new(i128::from(units) * NANOS_PER_UNIT, Notation::Decimal)
            }
        }
    )*};
}

from_integer!(i32, i64, u32, u64);

impl TryFrom<&ApiQuantity> for Quantity {
    type Error = ParseQuantityError;

    fn try_from(text: &ApiQuantity) -> Result<Self, Self::Error> {
        // The server allows spaces around a quantity in a JSON document.
        text.0.trim().parse()
    }
}

impl TryFrom<ApiQuantity> for Quantity {
    type Error = ParseQuantityError;

    fn try_from(text: ApiQuantity) -> Result<Self, Self::Error> {
        Self::try_from(&text)
    }
}

impl From<Quantity> for ApiQuantity {
    fn from(quantity: Quantity) -> Self {
        Self(quantity.to_string())
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(StringOrNumber)
    }
}

struct StringOrNumber;

impl de::Visitor<'_> for StringOrNumber {
    type Value = Quantity;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a quantity, such as 2, \"500m\" or \"1Gi\"")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
        text.trim().parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, units: i64) -> Result<Quantity, E> {
        Ok(units.into())
    }

    fn visit_u64<E: de::Error>(self, units: u64) -> Result<Quantity, E> {
        Ok(units.into())
    }

    fn visit_f64<E: de::Error>(self, units: f64) -> Result<Quantity, E> {
        // The shortest text that gives this float back is what its author wrote: 0.1, not 0.1000…0555.
        self.visit_str(&units.to_string())
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "pattern": r"^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$",
        })
    }
}
