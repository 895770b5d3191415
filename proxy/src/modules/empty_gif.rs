//! `empty_gif`: answering with an image of one transparent pixel.

use async_trait::async_trait;
use bytes::Bytes;
use http::{Method, StatusCode};
use shmeter_pingora::syntax::{Block, Context, DirectiveSpec, Result};

use crate::http::{Action, Handler, LoadContext, Location, Module, Phase, Request, Response};

/// The image. Its lines are the header, the screen with its two colours, the extension that makes colour 0
/// transparent, the position and size of the picture, the compressed pixel, and the end.
const IMAGE: &[u8] = b"GIF89a\
    \x01\x00\x01\x00\x80\x00\x00\x00\x00\x00\xff\xff\xff\
    \x21\xf9\x04\x01\x00\x00\x00\x00\
    \x2c\x00\x00\x00\x00\x01\x00\x01\x00\x00\
    \x02\x02\x44\x01\x00\
    \x3b";

/// Whether a location has `empty_gif`. A nested location does not inherit it.
#[derive(Clone, Default)]
pub(super) struct EmptyGif {
    is_on: bool,
}

impl Module for EmptyGif {
    const DIRECTIVES: &[DirectiveSpec] = &[DirectiveSpec::new("empty_gif", &[Context::Location])];

    fn merge(&mut self, block: Block<'_>, _context: &mut LoadContext<'_, '_>) -> Result<()> {
        self.is_on = false;
        if let Some(directive) = block.single("empty_gif")? {
            let [] = directive.args()?;
            self.is_on = true;
        }
        Ok(())
    }

    fn install(&self, location: &mut Location) {
        if self.is_on {
            location.add_handler(Phase::Content, self.clone());
        }
    }
}

#[async_trait]
impl Handler for EmptyGif {
    async fn handle(&'static self, request: &mut Request) -> pingora::Result<Action> {
        if !matches!(request.head().method, Method::GET | Method::HEAD) {
            return Response::for_status(StatusCode::METHOD_NOT_ALLOWED).map(Action::Respond);
        }
        let mut response = Response::text(StatusCode::OK, Bytes::from_static(IMAGE))?;
        response.head_mut().insert_header("Content-Type", "image/gif")?;
        Ok(Action::Respond(response))
    }
}
