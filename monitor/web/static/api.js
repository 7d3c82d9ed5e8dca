// Requests to the monitor's API, with the access token if one is set.

/** `status` is the HTTP status, or 0 if there was no response. */
export class RequestError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value),
};

/** Identifies this tab to the server, which leases each story to one tab. */
const pageId = crypto.getRandomValues(new Uint32Array(2)).join("");

async function sendRequest(path, options = {}) {
  const headers = { ...options.headers };
  if (token.get()) headers.Authorization = `Bearer ${token.get()}`;
  const signal = AbortSignal.timeout(45_000);
  const response = await fetch(`api/${path}`, { ...options, headers, signal }).catch(() => null);
  if (!response || [502, 504].includes(response.status)) throw new RequestError(0, "The monitor does not answer.");
  if (!response.ok) throw new RequestError(response.status, await response.text());
  return response.json().catch(() => Promise.reject(new RequestError(0, "The monitor’s answer was cut off.")));
}

/** Run `action`, and pass the message of a failed request to `showError`. */
export async function catchRequestError(action, showError) {
  try {
    await action();
  } catch (error) {
    if (!(error instanceof RequestError)) throw error;
    showError(error.message);
  }
}

export const getJson = (path, query) => sendRequest(`${path}?${new URLSearchParams({ ...query, page: pageId })}`);

export const postJson = (path, body, keepalive = false) =>
  sendRequest(path, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ ...body, page: pageId }),
    keepalive,
  });
