per_device_train_batch_size: 16
gradient_accumulation_steps: 4
num_train_epochs: 2
