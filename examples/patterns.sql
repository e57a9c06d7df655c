-- One consumer for the topics of all tenants, also of those that are yet to come.
CREATE TABLE tenant_usage (tenant text PRIMARY KEY, units bigint NOT NULL);

CREATE PROCEDURE add_usage(m pulsar.message) LANGUAGE sql AS $$
    INSERT INTO tenant_usage AS u
    VALUES (substring(m.topic FROM '/usage-(.*)'), (pulsar.decode(m) ->> 'units')::bigint)
    ON CONFLICT (tenant) DO UPDATE SET units = u.units + excluded.units
$$;

SELECT pulsar.subscribe('usage', pattern => 'usage-*');
SELECT pulsar.create_consumer('usage', 'add_usage');
