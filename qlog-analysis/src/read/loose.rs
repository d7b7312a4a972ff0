//! Values as logs really have them. One of an unexpected type counts as missing, and a number may
//! be a string.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::time::{self, Micros};

#[derive(Default)]
pub(crate) enum Scalar<'a> {
    #[default]
    Missing,
    Flag(bool),
    Whole(u64),
    Real(f64),
    Text(Cow<'a, str>),
}

/// QUIC's largest integer. Sums of up to four cannot overflow.
const LARGEST: u64 = (1 << 62) - 1;

impl Scalar<'_> {
    pub(crate) fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub(crate) fn is(&self, word: &str) -> bool {
        self.text().is_some_and(|text| text.eq_ignore_ascii_case(word))
    }

    pub(crate) fn is_true(&self) -> bool {
        matches!(self, Self::Flag(true) | Self::Whole(1)) || self.is("true")
    }

    pub(crate) fn real(&self) -> Option<f64> {
        match self {
            Self::Whole(number) => Some(*number as f64),
            Self::Real(number) => Some(*number),
            Self::Text(text) => text.trim().parse().ok().filter(|number: &f64| number.is_finite()),
            _ => None,
        }
    }

    pub(crate) fn whole(&self) -> Option<u64> {
        let number = match self {
            Self::Whole(number) => *number,
            _ => self.real().filter(|number| *number >= 0.0)? as u64,
        };
        (number <= LARGEST).then_some(number)
    }

    /// `unit` is in milliseconds.
    pub(crate) fn duration(&self, unit: f64) -> Option<Micros> {
        time::from_ms(self.real()? * unit).filter(|duration| *duration >= 0)
    }

    /// This, or else the same field under its other name.
    pub(crate) fn or<'b>(&'b self, other: &'b Scalar<'_>) -> &'b Scalar<'b> {
        if matches!(self, Self::Missing) { other } else { self }
    }
}

#[derive(Default)]
pub(crate) struct Object<T>(pub(crate) T);

/// Empty where the log has no array.
pub(crate) struct List<T>(Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> List<T> {
    pub(crate) fn items(&self) -> &[T] {
        &self.0
    }
}

trait Loose<'de>: Default {
    fn from_scalar(_: Scalar<'de>) -> Self {
        Self::default()
    }

    fn from_list<A: SeqAccess<'de>>(list: A) -> Result<Self, A::Error> {
        IgnoredAny.visit_seq(list).map(|_| Self::default())
    }

    fn from_object<A: MapAccess<'de>>(object: A) -> Result<Self, A::Error> {
        IgnoredAny.visit_map(object).map(|_| Self::default())
    }
}

impl<'de: 'a, 'a> Loose<'de> for Scalar<'a> {
    fn from_scalar(scalar: Scalar<'de>) -> Self {
        scalar
    }
}

impl<'de, T: Deserialize<'de> + Default> Loose<'de> for Object<T> {
    fn from_object<A: MapAccess<'de>>(object: A) -> Result<Self, A::Error> {
        T::deserialize(MapAccessDeserializer::new(object)).map(Self)
    }
}

impl<'de, T: Deserialize<'de>> Loose<'de> for List<T> {
    fn from_list<A: SeqAccess<'de>>(mut list: A) -> Result<Self, A::Error> {
        /// More than a packet has frames or ranges. A parsed item is far larger than its text.
        const ITEMS: usize = 10_000;
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            if items.len() < ITEMS {
                items.push(item);
            }
        }
        Ok(Self(items))
    }
}

struct Any<T>(PhantomData<T>);

impl<'de, T: Loose<'de>> Visitor<'de> for Any<T> {
    type Value = T;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<T, E> {
        Ok(T::default())
    }

    fn visit_bool<E>(self, flag: bool) -> Result<T, E> {
        Ok(T::from_scalar(Scalar::Flag(flag)))
    }

    fn visit_u64<E>(self, number: u64) -> Result<T, E> {
        Ok(T::from_scalar(Scalar::Whole(number)))
    }

    fn visit_i64<E>(self, number: i64) -> Result<T, E> {
        Ok(T::from_scalar(Scalar::Real(number as f64)))
    }

    fn visit_f64<E>(self, number: f64) -> Result<T, E> {
        Ok(T::from_scalar(Scalar::Real(number)))
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<T, E> {
        Ok(T::from_scalar(Scalar::Text(text.into())))
    }

    fn visit_str<E>(self, text: &str) -> Result<T, E> {
        Ok(T::from_scalar(Scalar::Text(text.to_owned().into())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<T, A::Error> {
        T::from_list(list)
    }

    fn visit_map<A: MapAccess<'de>>(self, object: A) -> Result<T, A::Error> {
        T::from_object(object)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Scalar<'a> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Any(PhantomData))
    }
}

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Any(PhantomData))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Any(PhantomData))
    }
}

pub(crate) fn scalar(value: &serde_json::Value) -> Scalar<'_> {
    Scalar::deserialize(value).unwrap_or_default()
}
