//! Compressing objects: against a sibling or a counterpart, or else with a dictionary per kind. All clusters share these.

use std::{
    cell::RefCell,
    sync::{Arc, LazyLock, Weak},
};

use foldhash::HashMap;
use memchr::memmem::Finder;
use parking_lot::Mutex;
use zstd::zstd_safe::{
    CCtx, CDict, DCtx, DDict, SafeResult, compress_bound, get_frame_content_size,
};

use super::{PooledBuffer, delta, labels::LabelSets, unpacked};
use crate::{
    Kind,
    util::{digest::digest, room::prune},
};

const LEVEL: i32 = 1;
const MAX_SAMPLE_BYTES: usize = 32 << 10;
/// A sibling is kept uncompressed, which only pays in a large family. So one is chosen after this many objects in
/// a row had none to use.
const MISSES_BEFORE_SIBLING: u8 = 16;
const COUNTED_FAMILIES: usize = 512;
/// The dictionary is likely to beat a delta that saves less.
const MIN_DELTA_RATIO: usize = 5;

/// A list arrives sorted, so its first objects are alike. Each round therefore samples more thinly
/// than the last, and the later dictionaries see more of the kind.
///
/// Training takes 10 MB for a moment, whatever the samples. So only the first dictionary is trained, and each later one
/// is the one before with some samples added, which compresses nearly as well.
const ROUNDS: [Round; 3] = [
    Round {
        every: 1,
        samples: 48,
        dictionary_size: 16 << 10,
    },
    Round {
        every: 12,
        samples: 64,
        dictionary_size: 48 << 10,
    },
    Round {
        every: 64,
        samples: 96,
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

/// What an object was compressed against.
pub(super) enum Reference {
    Dictionary {
        compress: CDict<'static>,
        decompress: DDict<'static>,
    },
    Sibling(Box<[u8]>),
    /// It is compressed itself, and so costs nothing extra while its own object is unchanged.
    Counterpart(Arc<dyn Unpack>),
}

pub(super) trait Unpack: Send + Sync {
    /// The same bytes at each call.
    fn unpacked(&self) -> PooledBuffer;
}

/// One object's JSON, compressed.
#[derive(Clone)]
pub(crate) struct Compressed {
    bytes: Box<[u8]>,
    reference: Option<Arc<Reference>>,
}

impl Compressed {
    fn new(json: &[u8], dictionary: Option<Arc<Reference>>) -> Self {
        let mut bytes = PooledBuffer::take();
        bytes.reserve(compress_bound(json.len()));
        COMPRESSOR
            .with_borrow_mut(|context| match dictionary.as_deref() {
                Some(Reference::Dictionary { compress, .. }) => {
                    context.compress_using_cdict(&mut *bytes, json, compress)
                }
                _ => context.compress(&mut *bytes, json, LEVEL),
            })
            .expect("the buffer has zstd's worst-case size");
        if let Some(dictionary) = &dictionary {
            unpacked::note(dictionary, &bytes, json);
        }
        Self {
            bytes: bytes.as_slice().into(),
            reference: dictionary,
        }
    }

    /// `None` unless the two are much alike, and the reference is no dictionary.
    pub(super) fn delta(json: &[u8], reference: Arc<Reference>) -> Option<Self> {
        let mut bytes = PooledBuffer::take();
        let mut encode = |base: &[u8]| {
            base.len().max(json.len()) <= delta::MAX_LEN
                && delta::encode(base, json, json.len() / MIN_DELTA_RATIO, &mut bytes)
        };
        let fits = match &*reference {
            Reference::Sibling(sibling) => encode(sibling),
            Reference::Counterpart(counterpart) => encode(&counterpart.unpacked()),
            Reference::Dictionary { .. } => false,
        };
        fits.then(|| Self {
            bytes: bytes.as_slice().into(),
            reference: Some(reference),
        })
    }

    pub fn is_delta(&self) -> bool {
        matches!(
            self.reference.as_deref(),
            Some(Reference::Sibling(_) | Reference::Counterpart(_))
        )
    }

    pub fn unpack(&self) -> Vec<u8> {
        let mut json = Vec::new();
        self.unpack_into(&mut json, 0);
        json
    }

    /// Fills an empty buffer, and leaves room for `spare` more bytes.
    pub fn unpack_into(&self, json: &mut Vec<u8>, spare: usize) {
        json.reserve(self.unpacked_len() + spare);
        let Some(reference) = &self.reference else {
            return decompress(|context| context.decompress(json, &self.bytes));
        };
        match &**reference {
            Reference::Sibling(sibling) => delta::decode(sibling, &self.bytes, json),
            Reference::Counterpart(base) => delta::decode(&base.unpacked(), &self.bytes, json),
            Reference::Dictionary {
                decompress: dictionary,
                ..
            } => unpacked::recall_or(reference, &self.bytes, json, |json| {
                decompress(|context| context.decompress_using_ddict(json, &self.bytes, dictionary));
            }),
        }
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn unpacked_len(&self) -> usize {
        if self.is_delta() {
            return delta::decoded_len(&self.bytes);
        }
        get_frame_content_size(&self.bytes)
            .ok()
            .flatten()
            .unwrap_or_default() as usize
    }
}

fn decompress(with: impl FnOnce(&mut DCtx<'static>) -> SafeResult) {
    DECOMPRESSOR
        .with_borrow_mut(with)
        .expect("this process compressed these bytes");
}

/// What the objects of one kind share.
pub(crate) struct Compressor {
    /// Absent for Secrets, whose content must not outlive them in a dictionary or as a sibling.
    training: Option<Mutex<Training>>,
    families: Option<Mutex<Families>>,
    pub(super) label_sets: LabelSets,
    /// Kinds take turns to train, so that the memory for it is needed once and not for each thread.
    trainer: Arc<Mutex<()>>,
}

#[derive(Default)]
struct Families {
    /// By the digest of the `generateName`. A sibling lasts for as long as a delta needs it.
    siblings: HashMap<u64, Weak<Reference>>,
    /// Some bits of a family's digest and its misses in a row, filed by other bits. A mix-up only costs room.
    misses: Vec<(u8, u8)>,
}

impl Families {
    fn misses_of(&mut self, family: u64) -> &mut u8 {
        self.misses.resize(COUNTED_FAMILIES, (0, 0));
        let (slot, mark) = (
            &mut self.misses[family as usize % COUNTED_FAMILIES],
            (family >> 56) as u8,
        );
        if slot.0 != mark {
            *slot = (mark, 0);
        }
        &mut slot.1
    }
}

/// Objects with one `generateName` come from one template. The server writes it near the start.
fn family_of(json: &[u8]) -> Option<u64> {
    static KEY: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""generateName":""#));
    let start = &json[..json.len().min(512)];
    let value = &start[KEY.find(start)? + KEY.needle().len()..];
    Some(digest(&value[..memchr::memchr(b'"', value)?]))
}

#[derive(Default)]
struct Training {
    dictionary: Option<Arc<Reference>>,
    /// The bytes of the dictionary, while another round is to come.
    content: Vec<u8>,
    round: usize,
    seen: usize,
    samples: Vec<Compressed>,
}

impl Compressor {
    pub fn new(kind: &Kind) -> Self {
        Self {
            training: (!kind.is_secret()).then(Mutex::default),
            families: (!kind.is_secret()).then(Mutex::default),
            label_sets: LabelSets::default(),
            trainer: Arc::default(),
        }
    }

    pub fn against_sibling(&self, json: &[u8]) -> Option<Compressed> {
        let families = self
            .families
            .as_ref()
            .filter(|_| json.len() <= delta::MAX_LEN)?;
        let family = family_of(json)?;
        let against = |sibling| Compressed::delta(json, sibling);
        let sibling = families
            .lock()
            .siblings
            .get(&family)
            .and_then(Weak::upgrade);
        let delta = sibling.and_then(against);
        let mut families = families.lock();
        let misses = families.misses_of(family);
        *misses = if delta.is_some() {
            0
        } else {
            (*misses + 1) % MISSES_BEFORE_SIBLING
        };
        if delta.is_some() || *misses != 0 {
            return delta;
        }
        let sibling = Arc::new(Reference::Sibling(json.into()));
        families.siblings.insert(family, Arc::downgrade(&sibling));
        against(sibling)
    }

    pub fn compress_alone(&self, json: &[u8]) -> Compressed {
        let Some(training) = &self.training else {
            return Compressed::new(json, None);
        };
        let dictionary = training.lock().dictionary.clone();
        let packed = Compressed::new(json, dictionary);
        let full_round = (json.len() <= MAX_SAMPLE_BYTES)
            .then(|| training.lock().sample(&packed))
            .flatten();
        if let Some((samples, size)) = full_round {
            let earlier = training.lock().content.clone();
            let content = if earlier.is_empty() {
                let _turn = self.trainer.lock();
                train(&samples, size)
            } else {
                Some(extend(earlier, &samples, size))
            };
            if let Some(content) = content
                && let (Some(compress), Some(decompress)) = (
                    CDict::try_create(&content, LEVEL),
                    DDict::try_create(&content),
                )
            {
                let mut training = training.lock();
                training.dictionary = Some(Arc::new(Reference::Dictionary {
                    compress,
                    decompress,
                }));
                training.content = if training.round < ROUNDS.len() {
                    content
                } else {
                    Vec::new()
                };
            }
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

fn train(samples: &[Compressed], size: usize) -> Option<Vec<u8>> {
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
    Some(content)
}

/// A dictionary ends with its text, so more can follow. The samples that fit are taken from all over the round.
fn extend(mut content: Vec<u8>, samples: &[Compressed], size: usize) -> Vec<u8> {
    let total: usize = samples.iter().map(Compressed::unpacked_len).sum();
    let room = size.saturating_sub(content.len()).max(1);
    for sample in samples.iter().step_by(total.div_ceil(room).max(1)) {
        if content.len() + sample.unpacked_len() <= size {
            content.extend(sample.unpack());
        }
    }
    content
}

/// The compressor of each kind in use.
#[derive(Default)]
pub(crate) struct Compressors {
    by_kind: Mutex<HashMap<Kind, Arc<Compressor>>>,
    trainer: Arc<Mutex<()>>,
}

impl Compressors {
    pub fn of(&self, kind: &Kind) -> Arc<Compressor> {
        let new = || {
            Arc::new(Compressor {
                trainer: self.trainer.clone(),
                ..Compressor::new(kind)
            })
        };
        self.by_kind
            .lock()
            .entry(kind.clone())
            .or_insert_with(new)
            .clone()
    }

    pub fn drop_unused(&self) {
        self.by_kind.lock().retain(|_, compressor| {
            compressor.label_sets.drop_unused();
            if let Some(families) = &compressor.families {
                prune(&mut families.lock().siblings, |_, sibling| {
                    sibling.strong_count() > 0
                });
            }
            Arc::strong_count(compressor) > 1
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Compressor {
        fn compress(&self, json: &[u8]) -> Compressed {
            self.against_sibling(json)
                .unwrap_or_else(|| self.compress_alone(json))
        }
    }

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
    fn later_dictionaries_learn_objects_that_the_first_has_not_seen() {
        let compressor = Compressor::new(&Kind::new("v1", "ConfigMap"));
        let mut random = fastrand::Rng::with_seed(1);
        let novel: String = std::iter::repeat_with(|| random.alphanumeric())
            .take(500)
            .collect();
        let json = |number| match number {
            0..100 => object(number),
            _ => [novel.as_bytes(), &object(number)].concat(),
        };
        let packed: Vec<_> = (0..8000)
            .map(|number| compressor.compress(&json(number)))
            .collect();
        assert!(packed[1000].len() * 4 < packed[100].len());
        for (number, packed) in packed.iter().enumerate().step_by(7) {
            // The second time it is recalled.
            assert_eq!(
                [packed.unpack(), packed.unpack()],
                [json(number), json(number)]
            );
        }
        assert_eq!(compressor.training.unwrap().lock().round, ROUNDS.len());
    }

    fn pack_family(kind: &Kind) -> Vec<(Vec<u8>, Compressed)> {
        let compressor = Compressor::new(kind);
        let pack = |number| {
            let json = [br#"{"generateName":"web-","rest":"#, &*object(number), b"}"].concat();
            let packed = compressor.compress(&json);
            (json, packed)
        };
        (0..200).map(pack).collect()
    }

    #[test]
    fn the_later_objects_of_a_family_are_deltas_against_one_sibling() {
        let family = pack_family(&Kind::new("v1", "Pod"));
        assert!(family.iter().all(|(json, packed)| packed.unpack() == *json));
        let sibling = family[199].1.reference.as_ref().unwrap();
        assert!(matches!(**sibling, Reference::Sibling(_)));
        assert_eq!(Arc::strong_count(sibling), 185);
    }

    #[test]
    fn secrets_never_enter_a_dictionary_or_become_a_sibling() {
        let family = pack_family(&Kind::new("v1", "Secret"));
        assert!(family.iter().all(|(_, packed)| packed.reference.is_none()));
    }
}
