//! [`Media`]: one logged text, image, histogram, table or sound.

use std::io::Cursor;
use std::time::SystemTime;

use crate::history::MAX_NAME_BYTES;
use crate::{Error, Result};

/// A value for [`Run::log_media`](crate::Run::log_media).
#[derive(Clone, Debug, PartialEq)]
pub struct Media(pub(crate) Logged);

/// It is never stored, but travels between ranks.
#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(crate) struct Logged {
    pub media_type: String,
    pub caption: String,
    pub bytes: Vec<u8>,
    /// The height, the width and the channels, while the bytes are still pixels.
    pub shape: Option<[u32; 3]>,
}

/// What a run knows of a logged value without reading it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct MediaInfo {
    /// The name that it was logged under.
    pub name: String,
    /// Its step.
    pub step: u64,
    /// When it was logged.
    pub time: SystemTime,
    /// How its bytes are to be read, such as [`Media::PNG`].
    pub media_type: String,
    /// Its caption, which may be empty.
    pub caption: String,
    /// Its size.
    pub bytes: u64,
}

impl Media {
    /// The most bytes that a value may have. For an image, its pixels count.
    pub const MAX_BYTES: usize = 64 << 20;
    /// Text, in UTF-8.
    pub const TEXT: &str = "text/plain";
    /// An image. Imported ones may also be `image/jpeg` or `image/gif`.
    pub const PNG: &str = "image/png";
    /// A sound.
    pub const WAV: &str = "audio/wav";
    /// JSON with `counts`, and one more of `edges`.
    pub const HISTOGRAM: &str = "application/x.histogram+json";
    /// JSON with `columns` and `rows`. A number that JSON cannot hold is an object such as `{"number": "NaN"}`.
    pub const TABLE: &str = "application/x.table+json";

    /// Bytes that are already in the form that `media_type` names.
    pub fn new(media_type: &str, bytes: impl Into<Vec<u8>>) -> Self {
        Media(Logged { media_type: media_type.into(), caption: String::new(), bytes: bytes.into(), shape: None })
    }

    /// An image, row by row, of a height, a width and 1, 3 or 4 channels. It becomes a PNG in the background.
    pub fn image(shape: [u32; 3], pixels: impl Into<Vec<u8>>) -> Self {
        Media(Logged { shape: Some(shape), ..Media::new(Media::PNG, pixels).0 })
    }

    /// Gives it words to be shown with.
    #[must_use]
    pub fn with_caption(self, caption: impl Into<String>) -> Self {
        Media(Logged { caption: caption.into(), ..self.0 })
    }

    /// How its bytes are to be read.
    pub fn media_type(&self) -> &str {
        &self.0.media_type
    }

    /// Its caption, which may be empty.
    pub fn caption(&self) -> &str {
        &self.0.caption
    }

    /// Its bytes, in the form that its media type names once it has been read from a run.
    pub fn bytes(&self) -> &[u8] {
        &self.0.bytes
    }

    /// Fails if a value with this name, caption and size would be refused.
    #[doc(hidden)]
    pub fn check_limits(name: &str, caption: &str, len: usize) -> Result<()> {
        Err(Error::Invalid(if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            format!("a name needs 1 to {MAX_NAME_BYTES} bytes, and one has {}", name.len())
        } else if len > Media::MAX_BYTES {
            format!("cannot log {name:?}: it has {len} bytes, and the limit is {} MiB", Media::MAX_BYTES >> 20)
        } else if caption.len() > MAX_NAME_BYTES {
            format!("cannot log {name:?}: its caption has more than {MAX_NAME_BYTES} bytes; log so much as a text")
        } else {
            return Ok(());
        }))
    }

    /// A PNG's height, width and channels, and its pixels, as [`Media::image`] takes them.
    pub fn pixels(&self) -> Result<([u32; 3], Vec<u8>)> {
        if let Some(shape) = self.0.shape {
            return Ok((shape, self.0.bytes.clone()));
        }
        let unreadable =
            |cause: &dyn std::fmt::Display| Error::Invalid(format!("the image is no readable PNG: {cause}"));
        let mut decoder = png::Decoder::new(Cursor::new(self.bytes()));
        decoder.set_transformations(png::Transformations::normalize_to_color8());
        let mut reader = decoder.read_info().map_err(|cause| unreadable(&cause))?;
        let size = reader.output_buffer_size().filter(|size| *size <= 4 * Media::MAX_BYTES);
        let mut pixels = vec![0; size.ok_or_else(|| unreadable(&"it is too large"))?];
        let frame = reader.next_frame(&mut pixels).map_err(|cause| unreadable(&cause))?;
        pixels.truncate(frame.buffer_size());
        Ok(([frame.height, frame.width, frame.color_type.samples() as u32], pixels))
    }
}

impl Logged {
    pub fn check(&self, name: &str) -> Result<()> {
        Media::check_limits(name, &self.caption, self.bytes.len())?;
        let len = self.bytes.len();
        let fits = |shape: &[u32; 3]| {
            [1, 3, 4].contains(&shape[2]) && len > 0 && shape.map(u128::from).iter().product::<u128>() == len as u128
        };
        self.shape.filter(|shape| !fits(shape)).map_or(Ok(()), |shape| {
            let reason = format!("{len} bytes are no image of the shape {shape:?}, with 1, 3 or 4 channels");
            Err(Error::Invalid(format!("cannot log {name:?}: {reason}")))
        })
    }

    /// The bytes to store. It must have passed its check.
    pub fn encode(self) -> Vec<u8> {
        let Some([height, width, channels]) = self.shape else { return self.bytes };
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, width, height);
        encoder.set_compression(png::Compression::Fast);
        encoder.set_color(match channels {
            1 => png::ColorType::Grayscale,
            3 => png::ColorType::Rgb,
            _ => png::ColorType::Rgba,
        });
        let written = encoder.write_header().and_then(|mut writer| writer.write_image_data(&self.bytes));
        written.expect("the shape was checked, and writing to memory cannot fail");
        bytes
    }
}
