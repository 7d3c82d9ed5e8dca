"""The learner as a process: it feeds the engine from Kafka, and reports its status."""
