// The status page's client for the JSON API under /api/v1.
//
// The API is served by the same process as the page. The messages below call that process "the reader".

const REQUEST_TIMEOUT_MS = 15_000;

/**
 * The page's own URL, ending in a slash. It keeps any path prefix that a proxy serves the page under. It
 * leaves out any `name:password@`, because `fetch` refuses a URL that has credentials.
 */
const BASE_URL = location.origin + location.pathname.replace(/\/?$/, "/");

/**
 * Gets /api/v1/`route`, with those of `parameters` that are not null as the query string.
 *
 * This never throws. It returns the response's JSON, or on failure `{error, httpStatus}`. `error` is a
 * sentence to show, and `httpStatus` is undefined if there was no response.
 */
async function fetchApi(route, parameters = {}) {
  const givenParameters = Object.entries(parameters).filter(([, value]) => value !== null);
  const url = `${BASE_URL}api/v1/${route}?${new URLSearchParams(givenParameters)}`;

  let response = null;
  let body = null;
  try {
    response = await fetch(url, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
    body = await response.json();
  } catch {
    // The request failed or timed out, or its body is not JSON. `body` stays null, which is reported below.
  }
  if (response?.ok && body) return body;

  const httpStatus = response?.status;
  return { httpStatus, error: failureMessage(httpStatus, body) };
}

function failureMessage(httpStatus, body) {
  if (httpStatus === 401) return "The reader no longer takes these credentials. Reload to sign in.";
  if (body?.error) return `The reader says: ${body.error}.`;
  return "The reader does not answer.";
}
