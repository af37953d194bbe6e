mod corruption;
mod visibility;
