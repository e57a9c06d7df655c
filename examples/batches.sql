-- A procedure that loops over batches, with a COMMIT for each: CALL count_clicks().
CREATE TABLE click_counts (page text PRIMARY KEY, clicks bigint NOT NULL);
SELECT pulsar.create_subscription('click_counts', 'clicks');

CREATE PROCEDURE count_clicks(idle interval DEFAULT '5s') LANGUAGE plpgsql AS $$
DECLARE
    batch pulsar.message[];
BEGIN
    LOOP
        batch := ARRAY(SELECT m FROM pulsar.txn_receive('click_counts', 500, wait => idle) m);
        EXIT WHEN cardinality(batch) = 0;

        INSERT INTO click_counts AS c
        SELECT key, count(*) FROM unnest(batch) GROUP BY key ORDER BY key
        ON CONFLICT (page) DO UPDATE SET clicks = c.clicks + excluded.clicks;

        PERFORM pulsar.txn_ack(array_agg(id)) FROM unnest(batch);
        COMMIT;
    END LOOP;
END
$$;
