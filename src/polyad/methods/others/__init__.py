"""The models beyond CP, Tucker and the tensor train. Each adds only its own mathematics."""
