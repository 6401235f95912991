//! Compressing objects with a dictionary per kind, which all clusters share.

use std::{cell::RefCell, sync::Arc};

use foldhash::HashMap;
use parking_lot::Mutex;
use zstd::zstd_safe::{CCtx, CDict, DCtx, DDict, compress_bound, get_frame_content_size};

use super::{PooledBuffer, labels::LabelSets};
use crate::Kind;

const LEVEL: i32 = 1;
const MAX_SAMPLE_BYTES: usize = 32 << 10;

/// A list arrives sorted, so its first objects are alike. Each round therefore samples more thinly
/// than the last, and the later dictionaries see more of the kind.
const ROUNDS: [Round; 3] = [
    Round {
        every: 1,
        samples: 48,
        dictionary_size: 16 << 10,
    },
    Round {
        every: 12,
        samples: 96,
        dictionary_size: 48 << 10,
    },
    Round {
        every: 64,
        samples: 160,
        dictionary_size: 96 << 10,
    },
];

struct Round {
    every: usize,
    samples: usize,
    dictionary_size: usize,
}

thread_local! {
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

struct Dictionary {
    compress: CDict<'static>,
    decompress: DDict<'static>,
}

/// One object's JSON, compressed.
#[derive(Clone)]
pub(crate) struct Compressed {
    bytes: Box<[u8]>,
    dictionary: Option<Arc<Dictionary>>,
}

impl Compressed {
    fn new(json: &[u8], dictionary: Option<Arc<Dictionary>>) -> Self {
        let mut bytes = PooledBuffer::take();
        bytes.reserve(compress_bound(json.len()));
        COMPRESSOR
            .with_borrow_mut(|context| match &dictionary {
                Some(dictionary) => {
                    context.compress_using_cdict(&mut *bytes, json, &dictionary.compress)
                }
                None => context.compress(&mut *bytes, json, LEVEL),
            })
            .expect("the buffer has zstd's worst-case size");
        Self {
            bytes: bytes.as_slice().into(),
            dictionary,
        }
    }

    pub fn unpack(&self) -> Vec<u8> {
        let mut json = Vec::new();
        self.unpack_into(&mut json, 0);
        json
    }

    /// Fills an empty buffer, and leaves room for `spare` more bytes.
    pub fn unpack_into(&self, json: &mut Vec<u8>, spare: usize) {
        json.reserve(self.unpacked_len() + spare);
        DECOMPRESSOR
            .with_borrow_mut(|context| match &self.dictionary {
                Some(dictionary) => {
                    context.decompress_using_ddict(json, &self.bytes, &dictionary.decompress)
                }
                None => context.decompress(json, &self.bytes),
            })
            .expect("this process compressed these bytes");
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn unpacked_len(&self) -> usize {
        get_frame_content_size(&self.bytes)
            .ok()
            .flatten()
            .unwrap_or_default() as usize
    }
}

/// What the objects of one kind share.
pub(crate) struct Compressor {
    /// Absent for Secrets, whose content must not outlive them in a dictionary.
    training: Option<Mutex<Training>>,
    pub(super) label_sets: LabelSets,
}

#[derive(Default)]
struct Training {
    dictionary: Option<Arc<Dictionary>>,
    round: usize,
    seen: usize,
    samples: Vec<Compressed>,
}

impl Compressor {
    pub fn new(kind: &Kind) -> Self {
        Self {
            training: (!kind.is_secret()).then(Mutex::default),
            label_sets: LabelSets::default(),
        }
    }

    pub fn compress(&self, json: &[u8]) -> Compressed {
        let Some(training) = &self.training else {
            return Compressed::new(json, None);
        };
        let dictionary = training.lock().dictionary.clone();
        let packed = Compressed::new(json, dictionary);
        let full_round = (json.len() <= MAX_SAMPLE_BYTES)
            .then(|| training.lock().sample(&packed))
            .flatten();
        if let Some(dictionary) = full_round.and_then(|(samples, size)| train(&samples, size)) {
            training.lock().dictionary = Some(Arc::new(dictionary));
        }
        packed
    }
}

impl Training {
    /// Returns the samples and the dictionary's size when a round is complete.
    fn sample(&mut self, packed: &Compressed) -> Option<(Vec<Compressed>, usize)> {
        let round = ROUNDS.get(self.round)?;
        self.seen += 1;
        if self.seen.is_multiple_of(round.every) {
            self.samples.push(packed.clone());
        }
        (self.samples.len() == round.samples).then(|| {
            self.round += 1;
            (std::mem::take(&mut self.samples), round.dictionary_size)
        })
    }
}

fn train(samples: &[Compressed], size: usize) -> Option<Dictionary> {
    let sizes: Vec<usize> = samples.iter().map(Compressed::unpacked_len).collect();
    let joined: Vec<u8> = samples
        .iter()
        .map(Compressed::unpack)
        .collect::<Vec<_>>()
        .concat();
    let mut content =
        zstd::dict::from_continuous(&joined, &sizes, size.min(joined.len() / 4)).ok()?;
    // Each object would repeat the dictionary's id, unless it is zero.
    content.get_mut(4..8)?.fill(0);
    Some(Dictionary {
        compress: CDict::try_create(&content, LEVEL)?,
        decompress: DDict::try_create(&content)?,
    })
}

/// The compressor of each kind in use.
#[derive(Default)]
pub(crate) struct Compressors {
    by_kind: Mutex<HashMap<Kind, Arc<Compressor>>>,
}

impl Compressors {
    pub fn of(&self, kind: &Kind) -> Arc<Compressor> {
        let new = || Arc::new(Compressor::new(kind));
        self.by_kind
            .lock()
            .entry(kind.clone())
            .or_insert_with(new)
            .clone()
    }

    pub fn drop_unused(&self) {
        self.by_kind.lock().retain(|_, compressor| {
            compressor.label_sets.drop_unused();
            Arc::strong_count(compressor) > 1
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(number: usize) -> Vec<u8> {
        let filler: String = (0..40)
            .map(|field| format!(r#""field-{}":"value","#, field * 7919))
            .collect();
        format!(r#"{{{filler}"name":"object-{number}"}}"#).into_bytes()
    }

    fn pack_many(kind: &Kind) -> Vec<Compressed> {
        let compressor = Compressor::new(kind);
        (0..200)
            .map(|number| compressor.compress(&object(number)))
            .collect()
    }

    #[test]
    fn a_dictionary_shrinks_later_objects_and_earlier_ones_still_unpack() {
        let packed = pack_many(&Kind::new("v1", "ConfigMap"));
        assert!(
            packed[199].len() * 2 < packed[0].len(),
            "{} and {}",
            packed[199].len(),
            packed[0].len()
        );
        for (number, packed) in packed.iter().enumerate() {
            assert_eq!(packed.unpack(), object(number));
        }
    }

    #[test]
    fn secrets_never_enter_a_dictionary() {
        assert!(
            pack_many(&Kind::new("v1", "Secret"))
                .iter()
                .all(|packed| packed.dictionary.is_none())
        );
    }
}
