-- An item whose only images are in its responses belongs to its prompt's cluster. The key is spelt
-- as Python spells a prompt's hash, so that it matches that of the items which are stored later.
CREATE TEMP TABLE reclustered AS
WITH parsed AS (
    SELECT dataset, "row", response_messages,
        from_json(messages, '[{"role": "TEXT", "content": [{"text": "TEXT"}]}]') AS turns
    FROM stored.items WHERE len(images) > 0
), spelt AS (
    SELECT dataset, "row", '[' || coalesce(array_to_string(list_transform(turns, lambda turn:
        '[' || to_json(turn.role) || ', [' || coalesce(array_to_string(
            list_transform(turn.content, lambda part: to_json(part.text)::VARCHAR), ', '), '')
        || ']]'), ', '), '') || ']' AS prompt
    FROM parsed
    WHERE len(list_filter(
            flatten(list_transform(turns, lambda turn: turn.content)),
            lambda part: part.text IS NULL)) = 0
        AND (response_messages IS NULL
            OR len(list_filter(turns, lambda turn: turn.role <> 'system')) > 0)
)
SELECT dataset, "row", left(sha256(array_to_string(list_transform(
    list_transform(string_split(prompt, ''), lambda letter: unicode(letter)), lambda code: CASE
        WHEN code < 127 THEN chr(code)
        WHEN code < 65536 THEN printf('\u%04x', code)
        ELSE printf('\u%04x\u%04x', 55232 + code // 1024, 56320 + code % 1024)
    END), '')), 32) AS cluster
FROM spelt;

UPDATE stored.items i SET cluster = n.cluster
FROM reclustered n WHERE i.dataset = n.dataset AND i."row" = n."row";

DELETE FROM stored.headlines WHERE run_id IN (
    SELECT run_id FROM stored.runs SEMI JOIN reclustered USING (dataset));

DROP TABLE reclustered;
