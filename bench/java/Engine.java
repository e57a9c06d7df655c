import io.debezium.engine.DebeziumEngine;
import java.util.Properties;

/** Debezium's engine, running on a thread of its own. Its slot ends with it. */
final class Engine {
    private final DebeziumEngine<?> engine;
    private final Thread thread;

    /** For the database that libpq's variables lead to. None of these changes an event. */
    static Properties settings(String name, String tables) {
        Properties settings = new Properties();
        settings.put("name", name);
        settings.put("topic.prefix", name);
        settings.put("connector.class", "io.debezium.connector.postgresql.PostgresConnector");
        settings.put("database.hostname", System.getenv("PGHOST"));
        settings.put("database.port", System.getenv("PGPORT"));
        settings.put("database.dbname", System.getenv("PGDATABASE"));
        settings.put("database.user", System.getenv("PGUSER"));
        settings.put("database.password", System.getenv("PGPASSWORD"));
        settings.put("plugin.name", "pgoutput");
        settings.put("table.include.list", tables);
        settings.put("publication.autocreate.mode", "filtered");
        settings.put("slot.drop.on.stop", "true");
        settings.put("offset.storage", "org.apache.kafka.connect.storage.MemoryOffsetBackingStore");
        settings.put("poll.interval.ms", "2");
        return settings;
    }

    <R> Engine(
            DebeziumEngine.Builder<R> builder,
            Properties settings,
            DebeziumEngine.ChangeConsumer<R> consumer) {
        engine = builder.using(settings)
                .using((succeeded, message, error) -> {
                    if (!succeeded) {
                        Main.fail(new IllegalStateException(message, error));
                    }
                })
                .notifying(consumer)
                .build();
        thread = new Thread(engine);
        thread.start();
    }

    void stop() throws Exception {
        engine.close();
        thread.join();
    }
}
