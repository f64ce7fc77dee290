-- What `rmtui explain --row` found. An effect is the score with a part less the score without it.
CREATE TABLE stored.explanations (
    run_id VARCHAR NOT NULL,
    "row" INTEGER NOT NULL,
    responses STRUCT(
        "position" INTEGER,
        "text" VARCHAR,
        score DOUBLE,
        spans STRUCT(
            "text" VARCHAR, "start" INTEGER, "end" INTEGER, effect DOUBLE, "level" VARCHAR,
            clear BOOLEAN
        )[],
        regions STRUCT(image INTEGER, box DOUBLE[], effect DOUBLE, clear BOOLEAN)[],
        score_without_images DOUBLE,
        span_floor DOUBLE,
        region_floor DOUBLE
    )[] NOT NULL,
    notes VARCHAR[] NOT NULL,
    stale BOOLEAN
);

CREATE VIEW stored.explained AS
SELECT r.name AS run, e."row", unnest(e.responses, max_depth := 2), e.notes,
    e.stale IS NOT NULL AS stale
FROM stored.explanations e JOIN stored.runs r USING (run_id);

CREATE VIEW explanations AS SELECT * EXCLUDE (spans, regions) FROM stored.explained;

CREATE VIEW span_effects AS
SELECT * RENAME ("end" AS stop)
FROM (SELECT run, "row", "position", unnest(spans, max_depth := 2), stale FROM stored.explained);

CREATE VIEW region_effects AS
SELECT run, "row", "position", unnest(regions, max_depth := 2), stale FROM stored.explained;
