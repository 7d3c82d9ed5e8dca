-- Format 3. `story` is an article id. `revision` is a message position, `topic:partition:offset`.
-- `timestamp_ms` is a Kafka timestamp, never later than the time of ingestion.
-- `facet` is a facet's name, or '' for the first facet.

-- The next offset to consume. Committed with the rows, so a restart neither skips nor repeats.
CREATE TABLE offsets (
    topic TEXT NOT NULL,
    partition INTEGER NOT NULL,
    next_offset INTEGER NOT NULL,
    topic_id TEXT,
    PRIMARY KEY (topic, partition)
) WITHOUT ROWID;

CREATE TABLE metadata (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

-- One row per label message. `revisions.LabelRow` documents the columns.
CREATE TABLE labels (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    story TEXT NOT NULL,
    key BLOB,
    topic TEXT NOT NULL,
    role TEXT NOT NULL,
    traffic TEXT NOT NULL,
    timestamp_ms INTEGER NOT NULL,
    revision TEXT NOT NULL,
    generation INTEGER,
    live INTEGER NOT NULL,
    state INTEGER NOT NULL,
    model TEXT NOT NULL,
    label TEXT,
    labels TEXT,
    confidence REAL NOT NULL,
    typicality REAL,
    decided_by TEXT,
    facets TEXT,
    version TEXT,
    status TEXT,
    embargoed,
    title TEXT,
    record TEXT,
    source_timestamp_ms INTEGER,
    body_revision TEXT,
    origin TEXT
);
CREATE INDEX labels_by_story ON labels (story);
CREATE INDEX labels_by_key ON labels (key) WHERE key IS NOT NULL;
CREATE INDEX labels_by_time ON labels (role, traffic, timestamp_ms);
CREATE INDEX labels_hidden ON labels (traffic, status, embargoed)
    WHERE state = 2 AND role = 'served' AND (status IS NOT NULL OR embargoed IS NOT NULL);

CREATE TABLE models (
    model TEXT NOT NULL,
    topic TEXT NOT NULL,
    traffic TEXT NOT NULL,
    facet TEXT NOT NULL,
    first_seen_ms INTEGER NOT NULL,
    last_seen_ms INTEGER NOT NULL,
    PRIMARY KEY (model, topic, traffic, facet)
) WITHOUT ROWID;

-- The model cards that the workers of each label topic published.
CREATE TABLE cards (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    model TEXT NOT NULL,
    topic TEXT NOT NULL,
    facet TEXT NOT NULL,
    role TEXT NOT NULL,         -- served or candidate
    timestamp_ms INTEGER NOT NULL,
    label_map TEXT NOT NULL,    -- a JSON object, readable without decoding the card
    card BLOB NOT NULL,
    UNIQUE (model, topic, facet)
);

-- The labels observed so far, used as the classes of a model without a card.
CREATE TABLE classes (
    facet TEXT NOT NULL,
    label TEXT NOT NULL,
    name TEXT,
    PRIMARY KEY (facet, label)
) WITHOUT ROWID;

-- Labels that an editor created or approved, although no model has them.
CREATE TABLE approved_labels (
    facet TEXT NOT NULL,
    label TEXT NOT NULL,
    PRIMARY KEY (facet, label)
) WITHOUT ROWID;

CREATE TABLE corrections (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    story TEXT NOT NULL,
    facet TEXT NOT NULL,
    timestamp_ms INTEGER NOT NULL,
    labels TEXT NOT NULL,       -- a JSON list
    model TEXT,
    audit INTEGER NOT NULL,
    revision TEXT,              -- the revision that the correction specifies
    editor TEXT,
    partition INTEGER,
    held TEXT,                  -- what is unknown: story, facet or label. NULL once accepted
    judged_revision TEXT        -- derived: the revision that it was scored against, if known
);
CREATE INDEX corrections_by_story ON corrections (story, facet);
CREATE INDEX corrections_held ON corrections (held) WHERE held IS NOT NULL;

-- The latest accepted correction of each story and facet.
CREATE VIEW decisions AS SELECT * FROM corrections AS this WHERE held IS NULL AND NOT EXISTS (
    SELECT 1 FROM corrections WHERE story = this.story AND facet = this.facet AND held IS NULL
    AND (timestamp_ms, seq) > (this.timestamp_ms, this.seq));

-- The latest messages on the corrections topic that failed to parse.
CREATE TABLE unreadable (seq INTEGER PRIMARY KEY, position TEXT NOT NULL, cause TEXT NOT NULL);

-- Derived from a story's labels and corrections, and recomputed when either changes.
CREATE TABLE verdicts (
    story TEXT NOT NULL,
    facet TEXT NOT NULL,
    model TEXT NOT NULL,
    traffic TEXT NOT NULL,
    revision TEXT NOT NULL,
    role TEXT NOT NULL,
    timestamp_ms INTEGER NOT NULL,  -- of the label
    audit INTEGER NOT NULL,
    result TEXT NOT NULL,       -- correct, wrong or unknown_label
    predicted TEXT NOT NULL,
    truth TEXT NOT NULL,
    PRIMARY KEY (story, facet, model, traffic)
) WITHOUT ROWID;
CREATE INDEX verdicts_by_model ON verdicts (model, traffic, audit, result);

CREATE TABLE queued (
    seq INTEGER PRIMARY KEY,
    queue TEXT NOT NULL,
    story TEXT NOT NULL,
    timestamp_ms INTEGER NOT NULL,
    UNIQUE (queue, story)
);

CREATE TABLE texts (
    story TEXT NOT NULL,
    revision TEXT NOT NULL,
    due_ms INTEGER,             -- the time of the next fetch, or NULL if none is pending
    article BLOB,               -- in the JSON of a corpus file
    PRIMARY KEY (story, revision)
);
CREATE INDEX texts_to_fetch ON texts (due_ms) WHERE due_ms IS NOT NULL;

-- Stories whose final label is unpublished. Corrected ones have a negative seq, to sort first.
CREATE TABLE outbox (seq INTEGER PRIMARY KEY, story TEXT NOT NULL);

-- Stories whose record must be read back from the final topic before they can be published.
CREATE TABLE lookups (story TEXT PRIMARY KEY) WITHOUT ROWID;

-- Story counts by the time and label of the current revision. The label '' counts the stories
-- without a label, and '*' all stories.
CREATE TABLE volumes (
    traffic TEXT NOT NULL,
    facet TEXT NOT NULL,
    quarter_hour INTEGER NOT NULL,
    label TEXT NOT NULL,
    stories INTEGER NOT NULL,
    PRIMARY KEY (traffic, facet, quarter_hour, label)
) WITHOUT ROWID;

-- Throughput and latency samples of the last five minutes.
CREATE TABLE throughput (
    traffic TEXT NOT NULL,
    step INTEGER NOT NULL,
    labels INTEGER NOT NULL,
    PRIMARY KEY (traffic, step)
) WITHOUT ROWID;
CREATE TABLE latencies (
    seq INTEGER PRIMARY KEY,
    traffic TEXT NOT NULL,
    timestamp_ms INTEGER NOT NULL,
    milliseconds INTEGER NOT NULL,
    labels INTEGER NOT NULL     -- the sample's weight, since a worker times one label per batch
);
