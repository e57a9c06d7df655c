import java.lang.reflect.Proxy;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.schema.GenericObject;
import org.apache.pulsar.client.api.schema.GenericRecord;
import org.apache.pulsar.functions.api.Record;
import org.apache.pulsar.io.core.SinkContext;
import org.apache.pulsar.io.jdbc.PostgresJdbcAutoSchemaSink;

/** Pulsar's own JDBC sink, fed by an AUTO_CONSUME consumer as a function worker would feed it. */
final class JdbcSinkHost extends Role {
    private Consumer<GenericRecord> consumer;
    private PostgresJdbcAutoSchemaSink sink;

    /** A message, and whether the sink has applied it. */
    private static final class Delivery implements Record<GenericObject> {
        final CompletableFuture<Boolean> isApplied = new CompletableFuture<>();
        private final Message<GenericRecord> message;

        Delivery(Message<GenericRecord> message) {
            this.message = message;
        }

        @Override
        public GenericObject getValue() {
            return message.getValue();
        }

        @Override
        @SuppressWarnings("unchecked")
        public Schema<GenericObject> getSchema() {
            return (Schema<GenericObject>) message.getReaderSchema().orElseThrow();
        }

        @Override
        public Optional<String> getKey() {
            return Optional.ofNullable(message.getKey());
        }

        @Override
        public Map<String, String> getProperties() {
            return message.getProperties();
        }

        @Override
        public void ack() {
            isApplied.complete(true);
        }

        @Override
        public void fail() {
            isApplied.complete(false);
        }
    }

    @Override
    void open(List<String> topics) throws Exception {
        consumer = client.newConsumer(Schema.AUTO_CONSUME())
                .topic(topics.get(0))
                .subscriptionName("jdbc")
                .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
                .subscribe();
    }

    @Override
    void close() throws Exception {
        sink.close();
        consumer.close();
    }

    @Override
    long perform(String request, List<String> arguments) throws Exception {
        return switch (request) {
            case "start" -> start(arguments);
            case "consume" -> consume(Integer.parseInt(arguments.get(0)));
            default -> super.perform(request, arguments);
        };
    }

    /** Takes the sink's settings as name=value, but for its login. */
    private int start(List<String> arguments) throws Exception {
        Map<String, Object> settings = new HashMap<>();
        settings.put("userName", System.getenv("PGUSER"));
        settings.put("password", System.getenv("PGPASSWORD"));
        for (String setting : arguments) {
            String[] parts = setting.split("=", 2);
            settings.put(parts[0], parts[1]);
        }
        // The sink asks its context only for secrets, and there are none.
        Object context = Proxy.newProxyInstance(
                getClass().getClassLoader(),
                new Class<?>[] {SinkContext.class},
                (proxy, method, parameters) -> null);
        sink = new PostgresJdbcAutoSchemaSink();
        sink.open(settings, (SinkContext) context);
        return 0;
    }

    /** Hands the sink that many messages, and fails unless it applies them all. */
    private int consume(int count) throws Exception {
        Delivery[] deliveries = new Delivery[count];
        for (int index = 0; index < count; index++) {
            Message<GenericRecord> message = consumer.receive(PATIENCE, TimeUnit.SECONDS);
            if (message == null) {
                throw new IllegalStateException("only " + index + " messages came");
            }
            deliveries[index] = new Delivery(message);
            sink.write(deliveries[index]);
        }
        for (Delivery delivery : deliveries) {
            if (!delivery.isApplied.get(PATIENCE, TimeUnit.SECONDS)) {
                throw new IllegalStateException("the sink failed the key " + delivery.getKey());
            }
            consumer.acknowledge(delivery.message);
        }
        return count;
    }
}
