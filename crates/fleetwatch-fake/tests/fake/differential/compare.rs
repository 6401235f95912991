//! Finds where two values differ.

use std::fmt;

use serde_json::Value;

pub struct Difference {
    /// The index of the step, or the number of steps for what is compared at the end.
    pub step: usize,
    pub place: String,
    real: String,
    fake: String,
}

impl Difference {
    /// The place without its indexes, which change as a sequence shrinks.
    pub fn kind(&self) -> String {
        self.place.replace(|it: char| it.is_ascii_digit(), "")
    }

    /// Tells one cause from another, well enough to report each once.
    pub fn signature(&self) -> String {
        let start = |text: &str| {
            text.chars()
                .filter(|it| !it.is_ascii_digit())
                .take(60)
                .collect::<String>()
        };
        format!(
            "{} {} {}",
            self.kind(),
            start(&self.real),
            start(&self.fake)
        )
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "differs at {}\n  real: {}\n  fake: {}",
            self.place, self.real, self.fake
        )
    }
}

pub fn compare(step: usize, place: &str, real: &Value, fake: &Value) -> Result<(), Difference> {
    let differ = |place: &str, real: String, fake: String| {
        Err(Difference {
            step,
            place: place.into(),
            real,
            fake,
        })
    };
    match (real, fake) {
        _ if real == fake => Ok(()),
        _ if real["code"] != fake["code"] => {
            let show = |it: &Value| {
                format!(
                    "{} {} {}",
                    it["code"], it["body"]["message"], it["body"]["details"]["causes"]
                )
            };
            differ(&format!("{place}/code"), show(real), show(fake))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.keys().chain(right.keys()).try_for_each(|key| {
                let place = format!("{place}/{key}");
                match (left.get(key), right.get(key)) {
                    (Some(real), Some(fake)) => compare(step, &place, real, fake),
                    (real, fake) => differ(
                        &place,
                        real.map_or("absent".into(), Value::to_string),
                        fake.map_or("absent".into(), Value::to_string),
                    ),
                }
            })
        }
        (Value::Array(left), Value::Array(right))
            if left.len() == right.len() && !place.ends_with("/causes") =>
        {
            left.iter()
                .zip(right)
                .enumerate()
                .try_for_each(|(index, (real, fake))| {
                    compare(step, &format!("{place}/{index}"), real, fake)
                })
        }
        (Value::Array(left), Value::Array(right)) => {
            let only = |own: &[Value], other: &[Value]| {
                format!(
                    "alone has {}",
                    own.iter()
                        .filter(|it| !other.contains(it))
                        .cloned()
                        .collect::<Value>()
                )
            };
            differ(place, only(left, right), only(right, left))
        }
        _ => differ(place, real.to_string(), fake.to_string()),
    }
}
